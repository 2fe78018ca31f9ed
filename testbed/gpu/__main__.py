"""Runs the device tests on a GPU, and then the benchmark."""

import argparse
import os
import subprocess
import sys
from importlib.util import find_spec

from testbed.checkout import ROOT
from testbed.process import unwind_on_sigterm

PARTS = ["tests", "bench"]
# The package has no room for these. It brings whatever else a host may lack.
NEEDED = ["numpy", "pyarrow", "torch", "triton"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m testbed.gpu", description=__doc__)
    parser.add_argument("parts", nargs="*", help="tests, bench or, by default, both")
    parser.add_argument(
        "--device", default="cuda", help='"cpu" tries everything with no GPU, at tiny sizes'
    )
    parser.add_argument("-k", metavar="NAME", default="", help="only the tests that match")
    parser.add_argument("--update-docs", action="store_true", help="rewrite docs/gpu.md's tables")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"no part is named {', '.join(unknown)}: choose from {', '.join(PARTS)}")
    if arguments.update_docs and arguments.device == "cpu":
        parser.error("the docs describe a GPU: leave out --device cpu or --update-docs")
    return arguments


def run_tests(device: str, names: str) -> bool:
    files = sorted(ROOT.glob("tests/test_device_*.py"))
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--disable-warnings",
        "-k",
        names,
        *map(str, files),
    ]
    environment = os.environ | {"HEADRACE_TEST_DEVICE": device}
    return subprocess.run(command, cwd=ROOT, env=environment).returncode == 0


def main() -> None:
    arguments = parse_arguments()
    if missing := [name for name in NEEDED if not find_spec(name)]:
        sys.exit(f"{sys.executable} needs these packages: {', '.join(missing)}")
    from headrace import InvalidError
    from headrace._transfer import find_device
    from testbed.bench.report import update_page
    from testbed.gpu import measures

    try:
        device = find_device(arguments.device)
    except InvalidError as error:
        sys.exit(f"Cannot start: {error}. To try this without one, add --device cpu.")
    unwind_on_sigterm()
    print(measures.machine(device), flush=True)
    parts = arguments.parts or PARTS
    # Time on a GPU is scarce, so the benchmark runs even if a test has failed.
    have_passed = "tests" not in parts or run_tests(arguments.device, arguments.k)
    if "bench" in parts:
        for part, text in measures.tables(device):
            print(f"\n## {part}\n\n{text}\n", flush=True)
            if arguments.update_docs and have_passed:
                update_page(part, text)
    if not have_passed:
        sys.exit("Some tests failed: see above.")


if __name__ == "__main__":
    main()
