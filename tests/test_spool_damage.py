"""A damaged spool stops its node, `verify` finds it, and a salvage leaves a pipeline that runs."""

import json
import re
import resource
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from pathlib import Path
from urllib.error import HTTPError

import pytest
from table_contents import lines, read_rows, send_ids, wait_for_ids, wait_for_rows
from test_ingest import config, noise, send_until_refused, wrapped

from testbed.process import wait_for

NEVER_COMMITTING = {"HEADRACE__TABLE__COMMIT_INTERVAL": "1h"}
IGNORING_SIZE_SIGNALS = "#!/bin/sh\ntrap '' XFSZ\nHEADRACE\n"
MILLISECOND = timedelta(milliseconds=1)
REQUESTS, ROWS = 100, 10
ALL_IDS = list(range(REQUESTS * ROWS))


def send(node, sequence):
    rows = lines({"id": sequence * ROWS + row} for row in range(ROWS))
    node.post("/v1/events", rows, {"Headrace-Producer": "web", "Headrace-Sequence": str(sequence)})


def log_of(project):
    return max(project.folder.glob("spool/*.log"))


def crash_with_backlog(project, env=NEVER_COMMITTING):
    """Returns the log's size after each request, and the times before and after each."""
    node, sizes, times = project.start("ingest", env=env), [], []
    for sequence in range(REQUESTS):
        before = datetime.now(UTC)
        send(node, sequence)
        times.append((before, datetime.now(UTC)))
        sizes.append(log_of(project).stat().st_size)
    node.kill()
    return sizes, times


def flip(path, at, bit=1):
    with path.open("r+b") as file:
        file.seek(at)
        byte = file.read(1)[0]
        file.seek(at)
        file.write(bytes([byte ^ bit]))


def flip_in_entry(path, number):
    """Damages that entry of the file, in its header."""
    flip(path, [found.start() for found in re.finditer(b"HRCE", path.read_bytes())][number] + 45)


def files_in(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir() if file.is_file()}


def stop_message(node):
    assert node.wait() != 0
    found = re.search("the spool .* is damaged: .*`headrace ingest --salvage`", node.output())
    assert found, node.output()
    return found[0]


def losses(report):
    """The count and the times of each stretch of lost requests."""
    pattern = r"^lost (?:up to )?(\d+) requests? of events, accepted between (\S+) and (\S+)$"
    return [
        (int(count), datetime.fromisoformat(start), datetime.fromisoformat(end))
        for count, start, end in re.findall(pattern, report, re.MULTILINE)
    ]


def node_report(project):
    # A report that is being written has a longer name.
    return json.loads(min(project.folder.glob("table/side/stages/ingest/*")).read_text())


def wait_until_nothing_is_awaited(project):
    """Otherwise the lag would rise for good, and erasure and key retirement would wait."""

    def is_settled():
        details = node_report(project)["details"]
        return not any(timeline["stretches"] for timeline in details["timelines"])

    wait_for(is_settled, "the node to await no event")


def faults(project):
    return {fault["kind"]: fault for fault in node_report(project)["faults"]}


@pytest.mark.parametrize(
    ("damage", "lost"),
    [
        (lambda log, sizes: flip(log, sizes[9] + 200), [10]),
        (lambda log, sizes: flip(log, sizes[9] + 6, bit=4), []),
        (lambda log, sizes: log.write_bytes(log.read_bytes()[: sizes[9] + 200]), range(10, 100)),
        (lambda log, sizes: log.write_bytes(log.read_bytes()[: sizes[98]]), [99]),
        (lambda log, sizes: log.unlink(), range(100)),
        (lambda log, sizes: (log.parent / "CURRENT").unlink(), []),
    ],
    ids=["flipped", "record-type", "cut", "cut-between-writes", "deleted", "no-current"],
)
def test_damage_stops_the_node_and_a_salvage_keeps_all_else(make_project, damage, lost):
    project = make_project(config())
    sizes, times = crash_with_backlog(project)
    assert "spool (100 entries)" in project.run("verify").stdout
    damage(log_of(project), sizes)
    evidence = files_in(project.folder / "spool")

    message = stop_message(project.start("serve", wait=False))
    assert "100 acknowledged entries, accepted between" in message
    checked = project.run("verify", "--no-keys", check=False)
    assert checked.returncode != 0 and message in checked.stderr
    assert files_in(project.folder / "spool") == evidence

    report = project.run("ingest", "--salvage").stdout
    assert f"kept {REQUESTS - len(lost)} entries" in report
    if lost:
        [(count, start, end)] = losses(report)
        assert count == len(lost) and start <= times[lost[0]][1] and end >= times[lost[-1]][0]
    else:
        assert "nothing was lost" in report
    [kept] = project.folder.glob("spool/damaged-*")
    assert files_in(kept) | {"LOCK": b""} == evidence
    project.run("verify")

    node = project.serve()
    saved = [id for id in ALL_IDS if id // ROWS not in lost]
    wait_until_nothing_is_awaited(project)
    assert [row["id"] for row in read_rows(project, "id")] == saved
    wait_for(lambda: node_report(project)["details"]["key_uses"] == [], "no key to be in use")
    for sequence in range(REQUESTS):
        send(node, sequence)
    assert node.stop() == 0
    assert sorted(row["id"] for row in read_rows(project, "id")) == ALL_IDS


def test_a_salvage_owns_up_to_losses_from_before_an_accepted_gap(make_project):
    project = make_project(config())
    crash_with_backlog(project)
    project.run("compact", "--accept-gap")
    flip_in_entry(log_of(project), 50)
    report = project.run("ingest", "--salvage").stdout
    assert "lost up to 1 entries from before the gap" in report
    assert "nothing was lost" not in report


def test_a_salvage_needs_no_gap_accepted_behind_kafka(make_project, kafka_section):
    project = make_project(config(kafka=kafka_section))
    node = project.start("ingest")
    send_ids(node, [-1])
    assert node.stop() == 0
    crash_with_backlog(project, {"HEADRACE__KAFKA__BROKERS": "127.0.0.1:1"})
    flip_in_entry(log_of(project), 50)
    compactor = project.start("compact")

    assert [count for count, _, _ in losses(project.run("ingest", "--salvage").stdout)] == [1]
    node.start()
    for sequence in (49, 50, 51):
        send(node, sequence)
    send_ids(node, [-2])
    assert sorted(wait_for_ids(project, len(ALL_IDS) + 2)) == [-2, -1, *ALL_IDS]
    wait_until_nothing_is_awaited(project)
    compactor.check_running()


def test_a_join_labels_what_was_salvaged(make_project):
    outcomes = {"click": {"type": "int32", "default": 0}}
    join = {"key": "id", "window": "1h", "shards": 1, "outcomes": outcomes}
    project = make_project(config(join=join))
    node = project.start("ingest")
    began = datetime.now(UTC)
    for id in range(10):
        # The outcomes lie more than one read behind their events.
        send_ids(node, [id], text=noise(400_000))
    node.post("/v1/outcomes", lines({"id": id, "click": 1} for id in range(0, 10, 2)))
    sending_took = datetime.now(UTC) - began
    assert node.stop() == 0
    log = log_of(project)
    entries = [found.start() for found in re.finditer(b"HRCE", log.read_bytes())]
    events = [at for at, following in pairwise(entries) if following - at > 100_000]
    flip(log, events[3] + 1_000)

    assert [count for count, _, _ in losses(project.run("serve", "--salvage").stdout)] == [1]
    # The shortest window that covers all that was sent, and so has closed already.
    project.start("ingest", env={"HEADRACE__JOIN__WINDOW": f"{sending_took // MILLISECOND + 1}ms"})
    rows = wait_for_rows(project, 9, "id", "click")
    assert rows == [{"id": id, "click": 1 - id % 2} for id in range(10) if id != 3]
    wait_until_nothing_is_awaited(project)


def test_with_no_mark_and_no_log_the_stage_report_tells_what_is_lost(make_project):
    project = make_project(config())
    assert project.start("ingest").stop() == 0
    node = project.start("ingest", env=NEVER_COMMITTING)
    send(node, 0)
    wait_for(lambda: node_report(project)["details"]["timelines"][-1]["stretches"], "a report")
    node.kill()
    log_of(project).unlink()
    (project.folder / "spool" / "ACKNOWLEDGED").unlink()
    assert "ACKNOWLEDGED is missing" in stop_message(project.start("ingest", wait=False))

    report = project.run("ingest", "--salvage").stdout
    assert "lost an unknown number of requests" in report and "lost any further" in report
    wait_until_nothing_is_awaited(project)
    send(project.start("ingest"), 0)
    assert wait_for_ids(project, ROWS) == ALL_IDS[:ROWS]


def test_damage_met_on_reopening_after_a_failed_write_stops_the_node(make_project):
    project = make_project(config())
    with wrapped(project, IGNORING_SIZE_SIGNALS) as limited:
        node = limited.start("ingest", env=NEVER_COMMITTING)
        for sequence in range(5):
            send(node, sequence)
        flip_in_entry(log_of(project), 1)
        resource.prlimit(node.pid, resource.RLIMIT_FSIZE, (100_000, resource.RLIM_INFINITY))
        with pytest.raises(HTTPError):
            send_ids(node, [0], text=noise(400_000))
        assert "lacks its last 4 entries" in stop_message(node)
    assert "kept 4 entries" in project.run("ingest", "--salvage").stdout


def test_verify_finds_damage_beside_a_running_node(make_project):
    project = make_project(config(ingest={"memory": "32MiB"}))
    node = project.start("serve", "--spool", "elsewhere", env=NEVER_COMMITTING)
    assert "No spool was checked" in project.run("verify").stdout
    for id in range(3):
        send_ids(node, [id])
    checked = project.run("verify", "--spool", "elsewhere", "--json")
    assert json.loads(checked.stdout)["spool_entries"] == 3
    assert "in use" in project.run("serve", "--spool", "elsewhere", "--salvage", check=False).stderr

    flip_in_entry(max(project.folder.glob("elsewhere/*.log")), 1)
    checked = project.run("verify", "--spool", "elsewhere", check=False)
    assert checked.returncode != 0 and "lacks its last 2 entries" in checked.stderr
    node.check_running()


def test_verify_raises_no_false_alarm_while_files_come_and_go(make_project):
    project = make_project(config(ingest={"memory": "32MiB"}))
    node, done = project.start("ingest"), threading.Event()

    def keep_sending():
        while not done.is_set():
            send_ids(node, [0], text=noise(400_000))

    with ThreadPoolExecutor() as pool:
        sending = pool.submit(keep_sending)
        try:
            while int(log_of(project).stem) < 30 and not sending.done():
                assert "No damage in the spool" in project.run("verify", "--no-keys").stdout
        finally:
            done.set()
        sending.result()


def test_a_salvage_refuses_what_it_would_only_harm(make_project):
    project, other = make_project(config()), make_project(config())
    assert "no spool in" in project.run("ingest", "--salvage", check=False).stderr
    old_keys = (project.folder / "keys.toml").read_bytes()
    project.run("keys", "rotate")
    node = project.start("ingest", env=NEVER_COMMITTING)
    send(node, 0)
    node.kill()
    spool, evidence = project.folder / "spool", files_in(project.folder / "spool")
    foreign = other.run("ingest", "--salvage", "--spool", spool, check=False)
    assert "belongs to table" in foreign.stderr and files_in(spool) == evidence

    shutil.copy(project.folder / "keys.toml", project.folder / "old.toml")
    project.write("old.toml", old_keys)
    stale = project.run(
        "ingest", "--salvage", env={"HEADRACE__TABLE__KEYS": "old.toml"}, check=False
    )
    assert stale.returncode != 0 and "again with that key" in stale.stderr
    assert "kept 1 entries" in project.run("ingest", "--salvage").stdout


def test_other_files_are_not_taken_for_a_spool_or_moved_with_one(make_project):
    project = make_project(config())
    others = [project.write(f"spool/{name}", "mine") for name in ("node.log", "notes.txt")]
    assert "No spool was checked" in project.run("verify").stdout
    for command in (["verify"], ["ingest", "--salvage"]):
        refused = project.run(*command, "--spool", "spool", check=False)
        assert refused.returncode != 0 and "there is no spool in" in refused.stderr

    node = project.start("ingest", env=NEVER_COMMITTING)
    send(node, 0)
    node.kill()
    assert "kept 1 entries" in project.run("ingest", "--salvage").stdout
    assert [path.read_text() for path in others] == ["mine", "mine"]


def test_a_spool_at_its_limit_is_a_fault_until_it_has_room(make_project):
    project = make_project(config(ingest={"spool_limit": "1MiB"}))
    node = project.start("ingest")
    obstacle = project.write("table/data", "a file where a folder must go")
    send_until_refused(node)
    fault = wait_for(lambda: faults(project).get("spool_full"), "the fault")
    assert "limit" in fault["message"] and "spool_limit" in fault["remedy"]
    obstacle.unlink()
    wait_for(lambda: not faults(project), "the fault to clear")


def test_a_full_disk_is_a_fault_though_nothing_is_sent(make_project):
    project = make_project(config(ingest={"memory": "32MiB"}))
    (project.folder / "spool").mkdir()
    script = """#!/bin/sh
        exec unshare --map-root-user --mount sh -c \\
            'mount -t tmpfs -o size=16m none spool && HEADRACE' headrace "$@"
    """
    with wrapped(project, script) as on_small_disk:
        node = on_small_disk.start("ingest")
        assert not faults(project)
        filler = Path(f"/proc/{node.pid}/cwd/spool/filler")
        filler.write_bytes(bytes(9 << 20))
        fault = wait_for(lambda: faults(project).get("spool_full"), "the fault")
        assert "disk is full" in fault["message"] and "`df " in fault["remedy"]
        filler.unlink()
        wait_for(lambda: not faults(project), "the fault to clear")


def test_a_failing_disk_is_a_fault_until_it_takes_writes(make_project):
    project = make_project(config())
    with wrapped(project, IGNORING_SIZE_SIGNALS) as limited:
        node, unlimited = limited.start("ingest", env=NEVER_COMMITTING), resource.RLIM_INFINITY
        send_ids(node, [0], text=noise(400_000))
        resource.prlimit(node.pid, resource.RLIMIT_FSIZE, (100_000, unlimited))
        send_until_refused(node)
        assert "failing" in wait_for(lambda: faults(project).get("spool_full"), "it")["message"]
        resource.prlimit(node.pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))
        wait_for(lambda: not faults(project), "the fault to clear")
        assert node.stop() == 0
    assert wait_for_ids(project, 1) == [0]
