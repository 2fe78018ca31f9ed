"""Runs the tutorial's commands as they are written."""

import os
import re
import subprocess

from testbed.checkout import ROOT

BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def as_commands(language, text):
    """A block that is not shell names its file in its first line."""
    if language == "sh":
        return text
    name = text.partition("\n")[0].removeprefix("# ")
    return f"cat > {name} <<'END_OF_FILE'\n{text}END_OF_FILE\n"


def test_the_tutorial_goes_from_a_csv_to_a_live_model(tmp_path):
    blocks = BLOCK.findall((ROOT / "docs" / "tutorial.md").read_text())
    script = "set -e\nip link set lo up\n" + "".join(as_commands(*block) for block in blocks)
    # A network of its own has port 7400 free, and the service ends with the script.
    isolated = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child"]
    result = subprocess.run(
        [*isolated, "--mount-proc", "bash", "-c", script],
        cwd=ROOT,
        env={**os.environ, "TMPDIR": str(tmp_path), "no_proxy": "*"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert "added 100,000 rows" in result.stdout
    assert float(re.findall(r"AUC ([\d.]+)", result.stdout)[-1]) > 0.7
    assert "read 100001 rows" in result.stdout
    assert 0 < float(re.search(r'"scores": \{"click": \[(\S+)\]', result.stdout)[1]) < 1
