"""Installs Headrace in each way that the manual gives, and runs a job with the result.

Run it through `make test-install`, which builds dist/ first. `git` installs the last commit.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from testbed.checkout import CACHE, ROOT

DIST = ROOT / "dist"
GIT_URL = ROOT.as_uri()


def run(*command: str | Path) -> None:
    subprocess.run(command, check=True)


def pip_install(environment: Path, *sources: str | Path) -> None:
    run(environment / "bin" / "python", "-m", "pip", "install", "--quiet", *sources, "duckdb")


def cargo_install(environment: Path, *source: str | Path) -> None:
    run("cargo", "install", "--quiet", "--locked", "--root", environment, *source)


def package_wheel() -> Path:
    return next(DIST.glob("headrace-*.whl"))


def from_wheels(environment: Path) -> None:
    pip_install(environment, *DIST.glob("*.whl"))


def from_dist(environment: Path) -> None:
    pip_install(environment, package_wheel())
    with tarfile.open(next(DIST.glob("*.tar.gz"))) as archive:
        archive.extractall(environment / "opt", filter="data")
    (environment / "bin" / "headrace").symlink_to(next(environment.glob("opt/*/bin/headrace")))


def from_checkout(environment: Path) -> None:
    pip_install(environment, package_wheel())
    cargo_install(environment, "--path", ROOT / "cli")


def from_git(environment: Path) -> None:
    pip_install(environment, f"git+{GIT_URL}")
    cargo_install(environment, "--git", GIT_URL, "headrace")


WAYS: dict[str, Callable[[Path], None]] = {
    "wheels": from_wheels,
    "dist": from_dist,
    "checkout": from_checkout,
    "git": from_git,
}


def hiding(folders: list[Path]) -> list[str | Path]:
    """The start of a command that finds these folders empty."""
    script = 'while [ "$1" != -- ]; do mount -t tmpfs none "$1" || exit; shift; done; shift; "$@"'
    return ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh", *folders, "--"]


def check(way: str, folder: Path) -> None:
    environment, work = folder / "venv", folder / "work"
    run(sys.executable, "-m", "venv", environment)
    WAYS[way](environment)
    work.mkdir()
    job = shutil.copy(Path(__file__).with_name("main_job.py"), folder)
    # A binary that Cargo linked to a prebuilt RocksDB loads it from where it was then.
    hidden = [ROOT, CACHE] if way in ("wheels", "dist") else [ROOT]
    subprocess.run(
        [*hiding(hidden), environment / "bin" / "python", job],
        cwd=work,
        env={"PATH": f"{environment / 'bin'}{os.pathsep}{os.defpath}"},
        check=True,
        timeout=300,
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m testbed.install", description=__doc__)
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=list(WAYS))
    for way in parser.parse_args().ways:
        started = time.monotonic()
        with tempfile.TemporaryDirectory(prefix="headrace-install-") as folder:
            check(way, Path(folder))
        print(f"{way}: installed and ran in {time.monotonic() - started:.0f} s", flush=True)


if __name__ == "__main__":
    main()
