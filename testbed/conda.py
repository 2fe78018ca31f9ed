"""Servers from conda-forge, installed into the cache on first use."""

import shutil
import subprocess
import sys
from pathlib import Path

from testbed.checkout import cached


def program(name: str, package: str) -> Path:
    """The path of the program `name` from `package`, which is written like "etcd=3.6"."""

    def install(folder: Path) -> None:
        conda = shutil.which("micromamba") or shutil.which("conda")
        if not conda:
            raise RuntimeError(f"{name} comes from conda-forge: put micromamba or conda on PATH")
        print(f"Fetching {package}", file=sys.stderr)
        channel = ["--override-channels", "--channel", "conda-forge"]
        create = [conda, "create", "--yes", "--quiet", "--prefix", str(folder / "prefix")]
        subprocess.run([*create, *channel, package], check=True)

    return cached(package.replace("=", "-"), install) / "prefix" / "bin" / name
