"""Container images, made from this host's own files so that no registry is needed."""

import re
import shutil
import subprocess
import tarfile
from pathlib import Path

from conftest import BINARIES

TOOLS = "sh bash curl tar gzip sha256sum mkdir mktemp rm cp mv chmod env sed sleep cat hostname".split()


def build(tag, folder, programs=(), command=("sh",)):
    """It has a shell with its usual tools, curl, and `programs`."""
    files = {
        Path("usr/bin") / Path(program).name: program
        for program in [*(shutil.which(tool, path="/usr/bin:/bin") for tool in TOOLS), *programs]
    }
    # Rust programs need libgcc, which any distribution has.
    for program in [*files.values(), BINARIES / "gangway-executor"]:
        libraries = subprocess.run(["ldd", program], capture_output=True, text=True).stdout
        files |= {Path(library[1:]): library for library in re.findall(r"(/\S+) \(0x", libraries)}
    with tarfile.open(folder / "image.tar", "w", dereference=True) as image:
        for name, path in files.items():
            image.add(path, name)
        temporary, link = tarfile.TarInfo("tmp"), tarfile.TarInfo("bin")
        temporary.type, temporary.mode = tarfile.DIRTYPE, 0o1777
        link.type, link.linkname = tarfile.SYMTYPE, "usr/bin"
        image.addfile(temporary)
        image.addfile(link)
    settings = ["--change", f"CMD {list(command)}".replace("'", '"'), "--change", "ENV PATH=/usr/bin"]
    subprocess.run(["docker", "import", *settings, folder / "image.tar", tag], check=True, capture_output=True)
    return tag
