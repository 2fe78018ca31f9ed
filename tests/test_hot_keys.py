"""One join key that many events and outcomes share. `make bench ARGS=hot-keys` has its cost."""

from functools import reduce
from operator import add

from table_contents import lines, wait_for_rows

from testbed.process import wait_for

ROWS = 10_000
OUTCOMES = {
    "first": {"type": "int64"},
    "most": {"type": "int64", "combine": "max"},
    "spent": {"type": "float64", "combine": "sum"},
}


def config(window):
    return {
        "table": {"name": "clicks", "commit_interval": "50ms"},
        "columns": {"key": "string"},
        "join": {"key": "key", "window": window, "outcomes": OUTCOMES},
    }


def test_a_hot_key_is_shown_without_its_value_and_joined_after_a_restart(make_project):
    project = make_project(config("1h"))
    server = project.serve()
    spent = [row / 10 for row in range(ROWS)]
    outcomes = [{"key": "secret", "first": n, "most": n, "spent": spent[n]} for n in range(ROWS)]
    events = [{"key": "secret"}] * ROWS + [{"key": str(n)} for n in range(ROWS // 2)]
    server.post("/v1/outcomes", lines(outcomes))
    server.post("/v1/events", lines(events))

    def hottest_keys():
        shares = (server.status()["labels"] or {}).get("hottest_keys", [])
        return [round(share, 2) for share in shares]

    wait_for(lambda: hottest_keys() == [0.8], "the hot key's share")
    assert round(server.metric("headrace_join_hot_key_share"), 2) == 0.8
    reports = (path.read_text() for path in project.folder.glob("*/side/stages/*/*[0-9a-f]"))
    server.kill()
    assert {"secret" in report for report in reports} == {False}

    project.write("headrace.toml", config("5s"))
    server.start()
    rows = wait_for_rows(project, len(events), *OUTCOMES)
    expected = {"first": 0, "most": ROWS - 1, "spent": reduce(add, spent)}
    assert rows == [expected] * ROWS + [dict.fromkeys(OUTCOMES)] * (ROWS // 2)
