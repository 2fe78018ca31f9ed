"""A user's first hour, in an empty folder, with the `headrace` on PATH and this Python's package.

It imports nothing from the checkout, so that it can run where there is none.
"""

import json
import subprocess
import sys
from pathlib import Path

import headrace

ROWS = 1000
JOB = {
    "labels": [{"columns": ["click"]}],
    "sparse": [{"columns": ["item"], "ops": [{"op": "hash", "buckets": 101}]}],
}


def run(*arguments: str) -> str:
    return subprocess.check_output(["headrace", *arguments], text=True)


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        sys.exit(f"{what}: expected {wanted}, found {found}")


def main() -> None:
    expect("the version", run("--version").split(), ["headrace", headrace.__version__])
    lines = (f"item-{row % 7},{row % 2}\n" for row in range(ROWS))
    Path("clicks.csv").write_text("item,click\n" + "".join(lines))
    run("init", "--from", "clicks.csv")
    run("import", "clicks.csv")
    with headrace.Loader("headrace.toml", JOB) as loader:
        expect("rows read in process", sum(map(len, loader)), ROWS)
        cursor = loader.state_dict()

    command = ["headrace", "serve", "--listen", "127.0.0.1:0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as service:
        try:
            assert service.stdout is not None
            address = service.stdout.readline().split()[-1]
            with headrace.Producer(address) as producer:
                producer.send([{"item": "new", "click": 1}])
            with headrace.Loader(address, {**JOB, "follow": True, "batch_size": 1}) as loader:
                loader.load_state_dict(cursor)
                expect("the live row", next(iter(loader)).positions.tolist(), [ROWS])
        finally:
            service.terminate()

    answer = json.loads(run("sql", "--json", "SELECT sum(click) AS clicks FROM clicks"))
    expect("clicks by SQL", answer, [{"clicks": ROWS // 2 + 1}])


if __name__ == "__main__":
    main()
