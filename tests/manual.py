"""The commands in docs/, so that tests run what readers copy."""

import os
import re
import subprocess
import textwrap

from testbed.checkout import BINARY, ROOT


def run_shell_block(page, beginning, folder, programs=(), env=None):
    """Runs the one `sh` block of a page that starts with `beginning`, and fails if any line does."""
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    (script,) = [block for block in map(textwrap.dedent, blocks) if block.startswith(beginning)]
    path = [str(program.parent) for program in (BINARY, *programs)] + [os.environ["PATH"]]
    result = subprocess.run(
        ["bash", "-euo", "pipefail", "-c", script],
        cwd=folder,
        env={"PATH": os.pathsep.join(path), "HOME": str(folder), **(env or {})},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result
