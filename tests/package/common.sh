# For the tests that use Troupe from outside its checkout. CTest gives them SOURCE, BUILD, CMAKE, CXX and the rest.
set -euo pipefail

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

fail() {
  echo "FAILED: $*" >&2
  exit 1
}

# quietly COMMAND...: shows its output only if it fails.
quietly() {
  "$@" >"$work/output" 2>&1 || {
    cat "$work/output"
    fail "$*"
  }
}

# configure SOURCE BUILD OPTION...: with the tools that built Troupe.
configure() {
  quietly "$CMAKE" -S "$1" -B "$2" -G "$GENERATOR" -DCMAKE_MAKE_PROGRAM="$MAKE_PROGRAM" -DCMAKE_CXX_COMPILER="$CXX" "${@:3}"
}

# learned NUMBER: the tiny task's reward starts near 0, and a constant answer gets 0.1.
learned() {
  awk -v reward="$1" 'BEGIN { exit !(reward >= 0.6) }' || fail "the reward is $1"
}

learned_in() {
  learned "$(tail -n 1 "$1/metrics.jsonl" | grep -o '"eval/reward": *[0-9.]*' | cut -d: -f2)"
}
