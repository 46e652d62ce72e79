"""Copies the licences of the libraries in a wheel into it: notices.py ENVIRONMENT FLASHINFER NATIVE_FOLDER."""

import json
import shutil
import sys
from pathlib import Path

# These are headers, and so are inside the program itself.
COMPILED_IN = {"cli11", "cppzmq", "libboost-headers", "msgpack-cxx", "nlohmann_json"}
# These packages hold only their exception to the GPL, whose text comes with Debian.
GCC_RUNTIME = {"libgcc", "libgomp", "libstdcxx"}


def main() -> None:
    environment, flashinfer, native = map(Path, sys.argv[1:])
    notices = native / "notices"
    shutil.copytree(environment / "share/doc/caf", notices / "caf")
    shutil.copytree(flashinfer / "licenses", notices / "flashinfer")
    unclaimed = {f"lib/{file.name}" for file in (native / "lib").iterdir() if not file.name.startswith("libcaf_")}
    rows = ["caf\t0.17\tBSD-3-Clause", "flashinfer\t0.7\tApache-2.0"]
    for record in sorted(environment.glob("conda-meta/*.json")):
        package = json.loads(record.read_text())
        if package["name"] not in COMPILED_IN and unclaimed.isdisjoint(package["files"]):
            continue
        unclaimed.difference_update(package["files"])
        if package["name"] in GCC_RUNTIME:
            shutil.copytree(environment / "share/licenses/gcc-libs", notices / package["name"])
            shutil.copy("/usr/share/common-licenses/GPL-3", notices / package["name"])
        else:
            shutil.copytree(Path(package["extracted_package_dir"], "info/licenses"), notices / package["name"])
        rows.append("\t".join(package[field] for field in ("name", "version", "license")))
    if unclaimed:
        sys.exit(f"no licence is known for {', '.join(sorted(unclaimed))}")
    heading = (
        "These are in the wheel, unchanged. CAF is Debian's build, FlashInfer its authors', and the rest conda-forge's."
    )
    (notices / "index.txt").write_text("\n".join([heading, "", *sorted(rows), ""]))


if __name__ == "__main__":
    main()
