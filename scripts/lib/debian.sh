# CAF, and the headers of the Gloo that is inside LibTorch, are packaged only by Debian and its derivatives. This unpacks
# their packages, which needs no root.

require_apt() {
  command -v apt-get >/dev/null && command -v dpkg-deb >/dev/null && return
  die "CAF, the actor library, comes from Debian's packages, and this system has no apt." \
    "Use a Debian or Ubuntu container, or bring CAF 0.17 and build with plain CMake: see docs/contributing.md."
}

# private_apt FOLDER: writes FOLDER/apt.conf, which keeps package lists of our own and has none of the system's hooks,
# as those want root.
private_apt() {
  mkdir -p "$1/lists/partial" "$1/cache/archives/partial"
  cat >"$1/apt.conf" <<END
Dir::State::Lists "$1/lists";
Dir::Cache "$1/cache";
APT::Sandbox::User "$(id -un)";
Acquire::Languages "none";
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
END
}

# install_debian_parts PREFIX
install_debian_parts() {
  local prefix=$1 work=$1/apt packages archive
  say "unpacking CAF"
  private_apt "$work"
  apt-get -qq -c "$work/apt.conf" update || say "some package lists could not be fetched; trying the rest"
  # The libraries' package names differ between releases.
  mapfile -t packages < <(apt-cache -c "$work/apt.conf" depends libcaf-dev | awk '/Depends: libcaf/ { print $2 }')
  ((${#packages[@]})) || die "apt does not offer libcaf-dev. Check the network; on Ubuntu, enable 'universe'."
  (cd "$work" && apt-get -qq -c apt.conf download libgloo-dev libcaf-dev "${packages[@]}")
  for archive in "$work"/*.deb; do dpkg-deb --extract "$archive" "$work/files"; done
  cp -a "$work/files/usr/include/"{caf,gloo} "$prefix/include/"
  install -D "$work"/files/usr/share/doc/libcaf-core*/copyright "$prefix/share/doc/caf/copyright"
  find "$work/files/usr/lib" -name 'libcaf_*.so*' -exec cp -a -t "$prefix/lib" {} +
  rm -rf "$work"
}

# unpack_caf_source FOLDER: from the source package of the same repository as the libraries.
unpack_caf_source() {
  local work=$1.apt
  say "unpacking CAF's source"
  private_apt "$work"
  # shellcheck disable=SC2016 # apt expands them.
  apt-get indextargets --no-release-info --format 'deb-src $(REPO_URI) $(RELEASE) $(COMPONENT)' 'Identifier: Packages' |
    grep -E ' (main|universe)$' | sort -u >"$work/sources.list"
  printf 'Dir::Etc::SourceList "%s";\nDir::Etc::SourceParts "-";\n' "$work/sources.list" >>"$work/apt.conf"
  apt-get -qq -c "$work/apt.conf" update || say "some package lists could not be fetched; trying the rest"
  (cd "$work" && apt-get -qq -c apt.conf source --download-only --tar-only actor-framework) ||
    die "apt does not offer the source package actor-framework"
  mkdir -p "$work/source"
  tar -xf "$work"/actor-framework_*.orig.tar.* -C "$work/source" --strip-components 1
  mv "$work/source" "$1"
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
