"""`python -m headrace.worker --import MODULE`: `headrace worker`, with this Python for its operators."""

import os
import sys

from headrace._binary import find_binary


def main() -> None:
    binary = find_binary()
    if binary is None:
        sys.exit(f"error: there is no `headrace` program beside {sys.executable} or on PATH")
    environment = {**os.environ, "HEADRACE_PYTHON": sys.executable}
    os.execve(binary, [binary, "worker", *sys.argv[1:]], environment)


if __name__ == "__main__":
    main()
