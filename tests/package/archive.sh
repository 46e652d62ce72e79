#!/usr/bin/env bash
# CPack's archive, unpacked somewhere else, with the checkout out of reach.
source "$(dirname "$0")/common.sh"

quietly "$CPACK" --config "$BUILD/CPackConfig.cmake" -B packed -D CPACK_ARCHIVE_COMPRESSION_LEVEL=1
mkdir "a folder"
tar -xf packed/troupe-*.tar.gz -C "a folder" --strip-components 1
rm -r packed

train=(env -i HOME="$work" PATH=/usr/bin:/bin "a folder/bin/troupe" train "a folder/share/troupe/configs/tiny.yaml")
if unshare --map-root-user --mount true 2>/dev/null; then
  # shellcheck disable=SC2016 # The inner shell expands them.
  hide='for folder in "$1" "$2"; do [ ! -d "$folder" ] || mount -t tmpfs none "$folder" || exit; done; shift 2; exec "$@"'
  train=(unshare --map-root-user --mount sh -c "$hide" sh "$(realpath -m "$SOURCE/.deps")" "$SOURCE" "${train[@]}")
else
  echo "no mount namespace can hide the checkout here, so only the libraries' places show that it is not used"
fi
quietly "${train[@]}" run.dir=run cluster.launcher=local
learned_in run
# LibTorch's own products open more of MKL.
plainly=("${train[@]/#PATH=*/TROUPE_KERNELS=plain}")
quietly "${plainly[@]}" run.dir=plain run.steps=2

outside=$(ldd "a folder/bin/troupe" | grep '=>' | grep -vF "$work/a folder/" | grep -vE 'lib(c|m|dl|rt|pthread|resolv|util)\.so' || true)
[[ -z $outside ]] || fail "the program loads libraries from outside the archive: $outside"
