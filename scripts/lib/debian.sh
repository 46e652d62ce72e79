# CAF, and the headers of the Gloo that is inside LibTorch, are packaged only by Debian and its derivatives. This unpacks
# their packages, which needs no root.

require_apt() {
  command -v apt-get >/dev/null && command -v dpkg-deb >/dev/null && return
  die "CAF, the actor library, comes from Debian's packages, and this system has no apt." \
    "Use a Debian or Ubuntu container, or bring CAF 0.17 and build with plain CMake: see docs/contributing.md."
}

# install_debian_parts PREFIX
install_debian_parts() {
  local prefix=$1 work=$1/apt packages archive
  say "unpacking CAF"
  mkdir -p "$work/lists/partial" "$work/cache/archives/partial"
  # Package lists of our own, and none of the system's hooks, which want root.
  cat >"$work/apt.conf" <<END
Dir::State::Lists "$work/lists";
Dir::Cache "$work/cache";
APT::Sandbox::User "$(id -un)";
Acquire::Languages "none";
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
END
  apt-get -qq -c "$work/apt.conf" update || say "some package lists could not be fetched; trying the rest"
  # The libraries' package names differ between releases.
  mapfile -t packages < <(apt-cache -c "$work/apt.conf" depends libcaf-dev | awk '/Depends: libcaf/ { print $2 }')
  ((${#packages[@]})) || die "apt does not offer libcaf-dev. Check the network; on Ubuntu, enable 'universe'."
  (cd "$work" && apt-get -qq -c apt.conf download libgloo-dev libcaf-dev "${packages[@]}")
  for archive in "$work"/*.deb; do dpkg-deb --extract "$archive" "$work/files"; done
  cp -a "$work/files/usr/include/"{caf,gloo} "$prefix/include/"
  find "$work/files/usr/lib" -name 'libcaf_*.so*' -exec cp -a -t "$prefix/lib" {} +
  rm -rf "$work"
}

# The tests of the launchers and the console run these programs, and skip without them. Only root can install them.
install_test_programs() (
  local package service missing=() new_services=() policy=/usr/sbin/policy-rc.d
  ((EUID == 0)) && command -v apt-get >/dev/null || return 0
  for package in iproute2 munge openssh-server slurm-wlm tmux; do
    [[ $(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  for service in munge slurmctld slurmd ssh; do
    [[ -e /etc/init.d/$service ]] || new_services+=("$service")
  done

  # The tests start daemons of their own, so the system's must start neither now nor at boot.
  if [[ ! -e $policy ]]; then
    trap 'rm -f /usr/sbin/policy-rc.d' EXIT
    printf '#!/bin/sh\nexit 101\n' >"$policy" && chmod +x "$policy" || return
  fi
  "$policy" ssh start && return 1
  say "installing ${missing[*]}, for the tests"
  apt-get -qq update || say "some package lists could not be fetched; trying the rest"
  DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=60 install --no-install-recommends --no-remove \
    "${missing[@]}" >/dev/null || return
  for service in "${new_services[@]}"; do update-rc.d "$service" disable; done
)
