"""Kills a command again and again, until one run of it gets to the end."""

import subprocess
import time

from testbed.checkout import BINARY


def run_through_kills(project, *arguments, watching=()):
    """Kills each run once it has committed to the table, or to one of the projects in `watching`.

    Returns the number of kills. A run that has printed its report counts as finished.
    """
    logs = [each.folder / "table" / "log" for each in (project, *watching)]

    def commits():
        return sum(len(list(log.glob("*.json"))) for log in logs)

    for kills in range(200):
        # Later runs get further, since some commits are made by every run.
        enough = commits() + 1 + kills // 4
        process = subprocess.Popen(
            [BINARY, *arguments],
            cwd=project.folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        while process.poll() is None and commits() < enough:
            time.sleep(0.002)
        process.kill()
        output, errors = process.communicate()
        assert process.returncode <= 0, errors
        if output:
            return kills
    raise AssertionError("no run got to the end")


def kill_after_commits(project, count, *arguments):
    """Runs a command until it has made `count` commits."""
    log = project.folder / "table" / "log"
    enough = len(list(log.glob("*.json"))) + count
    with subprocess.Popen([BINARY, *arguments], cwd=project.folder) as process:
        while process.poll() is None and len(list(log.glob("*.json"))) < enough:
            time.sleep(0.001)
        process.kill()
