# What every script needs. Nothing in this folder writes to standard output or reads standard input.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd -P)
deps=$(realpath -m "$root/.deps") # It may be a link to the one of another checkout.

say() {
  printf 'troupe: %s\n' "$*" >&2
}

die() {
  say "$@"
  exit 1
}

# locked NAME COMMAND...: runs the command in a subshell, once no other script holds the lock NAME.
locked() (
  mkdir -p "$deps/locks"
  exec 9>"$deps/locks/$1" </dev/null >&2
  if ! flock --nonblock 9; then
    say "waiting for another script ($1)"
    flock 9
  fi
  shift
  "$@"
)

# stamped FILE TEXT: whether the file holds that text. A stamp is written last, so work that was cut short has none.
stamped() {
  [[ -f $1 && $(<"$1") == "$2" ]]
}

# One job a core, as long as each has the 2 GiB that a file with LibTorch's or CAF's headers can take.
job_count() {
  if [[ -n ${CMAKE_BUILD_PARALLEL_LEVEL:-} ]]; then
    echo "$CMAKE_BUILD_PARALLEL_LEVEL"
    return
  fi
  local cores kib file limit
  cores=$(env -u OMP_NUM_THREADS -u OMP_THREAD_LIMIT nproc)
  kib=$(awk '/^MemAvailable:/ { print $2 }' /proc/meminfo)
  for file in /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes; do
    [[ -r $file ]] || continue
    limit=$(<"$file")
    if [[ $limit =~ ^[0-9]+$ ]] && ((limit / 1024 < kib)); then kib=$((limit / 1024)); fi
  done
  local fit=$((kib / (2 * 1024 * 1024)))
  echo $((fit < 1 ? 1 : fit < cores ? fit : cores))
}
