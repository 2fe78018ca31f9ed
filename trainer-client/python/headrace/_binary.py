"""Finds the `headrace` program."""

import os
import shutil
import sys


def find_binary(name: str = "headrace") -> str | None:
    """The one beside Python, or else on PATH."""
    folders = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
    return shutil.which(name, path=folders)
