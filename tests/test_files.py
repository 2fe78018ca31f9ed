"""`import`, `send` and `init --from`, as a user runs them."""

import gzip
import json
import os
import pty
import subprocess
import tomllib
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from table_contents import read_table, read_tuples

from testbed.checkout import BINARY
from testbed.process import free_port, wait_for

CONFIG = {
    "table": {"name": "t", "commit_interval": "20ms"},
    "columns": {"n": "int32", "id": "string"},
}
CSV = b"n,id\n1,007\n2,623049e6\n"
ROWS = [(1, "007"), (2, "623049e6")]


def summary(project, *arguments, **options):
    return json.loads(project.run(*arguments, "--json", **options).stdout)


def as_parquet(table, **options):
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, **options)
    return sink.getvalue().to_pybytes()


def numbers(count):
    return "".join(f"{n}\tuser-{n % 977}\n" for n in range(count))


def test_the_format_is_told_from_the_content(make_project):
    parquet = as_parquet(pa.table({"ID": ["007", "623049e6"], "n": [1.0, 2.0]}))
    forms = [
        CSV,
        b"1\t007\n2\t623049e6\n",
        b'{"n": 1, "id": "007"}\n{"n": "2", "id": "623049e6"}\n',
        CSV.decode().encode("utf-16"),
        parquet,
        gzip.compress(parquet),
        gzip.compress(CSV[:8]) + gzip.compress(CSV[8:]),
        pa.compress(CSV, "zstd", asbytes=True),
    ]
    project = make_project(CONFIG)
    files = [project.write(f"{n}.parquet.gz", form) for n, form in enumerate(forms)]
    project.run("import", "--again", *files)
    assert read_tuples(project) == ROWS * len(forms)


def test_a_file_is_known_by_its_content_whatever_its_name_or_way_in(make_project):
    project = make_project(CONFIG)
    assert summary(project, "import", project.write("a.csv", CSV))["added"] == 2
    for again in [project.write("b.csv", CSV), project.write("c.gz", gzip.compress(CSV)), "-"]:
        result = summary(project, "import", again, stdin=CSV.decode())
        assert (result["added"], result["already_there"]) == (0, 2)
    assert summary(project, "import", "a.csv", "--again")["added"] == 2
    assert read_tuples(project, ["n", "_producer"]) == [(1, "a.csv"), (2, "a.csv")] * 2


def test_standard_input_may_be_long_or_parquet(make_project):
    project = make_project(CONFIG)
    ids = [os.urandom(8).hex() for _ in range(50_000)]
    parquet = as_parquet(pa.table({"id": ids}), row_group_size=7000)
    subprocess.run([BINARY, "import", "-"], input=parquet, cwd=project.folder, check=True)
    project.run("import", "-", "--columns", "id", stdin="\n".join(f"0{id}" for id in ids))
    assert read_table(project)["id"].to_pylist() == ids + [f"0{id}" for id in ids]


def test_a_folder_is_read_in_natural_order_without_its_markers(make_project):
    project = make_project(CONFIG)
    for n, name in enumerate(["day_2/part-0", "day_2/part-1", "day_10/part-0"]):
        project.write(f"logs/{name}", f"{n},a\n")
    project.write("logs/_SUCCESS", "done")
    project.write("logs/day_2/.part-0.crc", b"\x00\x01")
    project.run("import", "logs")
    assert read_tuples(project, ["n"]) == [(0,), (1,), (2,)]


def test_the_flags_describe_what_cannot_be_detected(make_project):
    columns = {"day": "timestamp", "tags": "list<string>", "price": "float64"}
    project = make_project({"table": {"name": "t"}, "columns": columns})
    path = project.write("odd.txt", "1,234=ア/b=01-02-24\n".encode("shift_jis"))
    flags = "--delimiter = --columns price,tags,day --list-separator / --time-format %d-%m-%y"
    project.run(
        "import", path, *flags.split(), "--decimal-mark", "comma", "--encoding", "shift_jis"
    )
    [(day, tags, price)] = read_tuples(project)
    assert (day.isoformat(), tags, price) == ("2024-02-01T00:00:00+00:00", ["ア", "b"], 1.234)


def test_unknown_fields_are_counted_and_warned_of_once(make_project):
    project = make_project(CONFIG)
    files = [project.write(f"{n}.jsonl", f'{{"n": {n}, "colour": "red"}}\n' * 3) for n in range(2)]
    result = project.run("import", *files, "--json")
    assert result.stderr.count("colour") == 1
    assert [file["unknown_fields"] for file in json.loads(result.stdout)["files"]] == [
        {"colour": 3}
    ] * 2


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (gzip.compress(numbers(50_000).encode())[:-100], "cut short"),
        (as_parquet(pa.table({"n": [1]}))[:-9], "damaged or unfinished Parquet"),
        (as_parquet(pa.table({"n": [[1]]})), 'column "n"'),
        (b"PK\x03\x04rest", "spreadsheet"),
        (gzip.compress(bytes(1 << 20)) * 10_000, "compression bomb"),
        (pa.compress(b"1,a\n" * (1 << 20), "zstd", asbytes=True) * 10_000, "compression bomb"),
    ],
    ids=["cut gzip", "cut parquet", "list", "xlsx", "gzip bomb", "zstd bomb"],
)
def test_a_file_that_cannot_be_read_adds_nothing_and_stops_the_run(make_project, content, cause):
    project = make_project(CONFIG)
    project.write("bad", content)
    result = project.run(
        "import", project.write("first", CSV), "bad", project.write("last", "3,c"), check=False
    )
    assert result.returncode == 1
    assert "bad: " in result.stderr and cause in result.stderr
    assert read_tuples(project) == ROWS


def test_a_parquet_dictionary_is_not_expanded_all_at_once(make_project):
    project = make_project(CONFIG)
    ids = pa.DictionaryArray.from_arrays([0] * 3000 + [1], ["x" * (2 << 20), "short"])
    path = project.write("bomb.parquet", as_parquet(pa.table({"id": ids}), write_statistics=False))
    result = summary(project, "import", path, check=False)
    assert (result["added"], result["rejected"]) == (1, 3000)


def test_a_terminal_gets_a_progress_bar_and_a_pipe_does_not(make_project):
    project = make_project(CONFIG)
    path = project.write("rows.tsv", numbers(200_000))
    assert project.run("import", path).stderr == ""

    screen, terminal = pty.openpty()
    command = [BINARY, "import", path, "--again"]
    env = os.environ | {"TERM": "xterm"}
    subprocess.run(command, cwd=project.folder, stderr=terminal, env=env, check=True)
    os.write(terminal, b"end")
    assert b"%" in os.read(screen, 1 << 16)


def test_a_killed_import_goes_on_where_it_stopped(make_project):
    project = make_project(CONFIG)
    path = project.write("rows.tsv", numbers(3_000_000))
    log = project.folder / "table" / "log"
    commits = len(list(log.glob("*.json")))
    with subprocess.Popen([BINARY, "import", path], cwd=project.folder) as first:
        wait_for(lambda: len(list(log.glob("*.json"))) > commits, "the first commit")
        first.kill()
    second = summary(project, "import", path)
    assert second["already_there"] > 0
    assert read_table(project, ["n"])["n"].equals(pa.chunked_array([range(3_000_000)], pa.int32()))


def test_send_needs_only_an_address_and_shares_its_claims_with_import(make_project, tmp_path):
    project = make_project(CONFIG)
    service = project.serve()
    elsewhere = make_project(init=False)
    path = project.write("a.csv", CSV)
    assert summary(elsewhere, "send", path, "--to", service.url)["added"] == 2
    service.wait_for_rows(2)
    assert summary(elsewhere, "send", path, "--to", service.url)["already_there"] == 2
    assert summary(project, "import", path)["already_there"] == 2
    elsewhere.run("send", path, "--to", service.url, "--again")
    service.wait_for_rows(4)
    assert read_tuples(project) == ROWS * 2


def test_sends_racing_an_import_add_each_row_once(make_project):
    project = make_project(CONFIG)
    service = project.serve()
    path = project.write("rows.tsv", numbers(600_000))
    commands = [("send", path, "--to", service.url)] * 2 + [("import", path)]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda command: project.run(*command), commands))
    # Once this row is in, the compactor has dealt with all that came before it.
    service.post("/v1/events", '{"n": -1}')
    wait_for(lambda: (-1,) in read_tuples(project, ["n"])[-1:], "the last row")
    assert read_table(project, ["n"])["n"].to_pylist() == [*range(600_000), -1]


def test_send_rides_out_a_restart_of_the_service(make_project):
    project = make_project(CONFIG)
    service = project.serve()
    path = project.write("rows.tsv", numbers(2_000_000))
    with ThreadPoolExecutor() as pool:
        sending = pool.submit(project.run, "send", path, "--to", service.url)
        wait_for(service.rows, "the first rows")
        service.kill()
        service.start()
        sending.result()
    service.wait_for_rows(2_000_000)
    assert read_table(project, ["n"])["n"].equals(pa.chunked_array([range(2_000_000)], pa.int32()))


def test_send_says_when_nothing_listens(make_project):
    project = make_project(init=False)
    url = f"http://127.0.0.1:{free_port()}"
    result = project.run(
        "send", project.write("a.csv", CSV), "--to", url, "--timeout", "1", check=False
    )
    assert result.returncode == 1
    assert url in result.stderr and "headrace serve" in result.stderr


def test_with_a_join_send_takes_outcomes_and_import_takes_joined_rows(make_project):
    join = {"key": "id", "window": "2s", "outcomes": {"click": {"type": "int32", "default": 0}}}
    project = make_project(CONFIG | {"join": join})
    project.run("import", project.write("joined.csv", "0,old,1\n"))
    service = project.serve()
    project.run(
        "send", project.write("clicks.csv", "id,click\n007,1\n"), "--outcomes", "--to", service.url
    )
    project.run("send", project.write("events.csv", CSV), "--to", service.url)
    service.wait_for_rows(3)
    assert sorted(read_tuples(project)) == [(0, "old", 1), (1, "007", 1), (2, "623049e6", 0)]


@pytest.mark.parametrize(
    ("sample", "columns"),
    [
        (
            "Export\n\nts;user id;zip;hex;big;price;ok;tags;none\n"
            "1706702400;1;01234;623049e6;18446744073709551615;1,5;true;a|b;\n"
            "1706702401;2;99999;12345678;1;NA;false;c;\n",
            {
                "ts": "timestamp",
                "user id": "int64",
                "zip": "string",
                "hex": "string",
                "big": "uint64",
            }
            | {"price": "float64", "ok": "bool", "tags": "list<string>", "none": "string"},
        ),
        (
            '{"at": "2024-01-31T12:00:00Z", "id": "7", "user": {"age": 3}, "v": [0.5], "deep": [[1]]}\n'
            '{"click": 1, "user": null, "v": [], "we\\"ird*": 1.5}\n',
            {"at": "timestamp", "id": "string", "user.age": "int64", "v": "list<float64>"}
            | {"click": "int64", 'we"ird*': "float64"},
        ),
        ("1\tab\n2\tcd\n", {"column_1": "int64", "column_2": "string"}),
        (
            ("\t".join(["0", *["5"] * 13, *["623049e6"] * 25, ""]) + "\n") * 2,
            {"label": "int64"}
            | {f"I{n}": "int64" for n in range(1, 14)}
            | {f"C{n}": "string" for n in range(1, 27)},
        ),
    ],
    ids=["spreadsheet", "json", "no header", "criteo"],
)
def test_init_drafts_a_config_and_a_job_that_work_as_they_stand(make_project, sample, columns):
    project = make_project(init=False)
    project.run("init", "--from", project.write("my sample.txt", sample))
    assert tomllib.loads(project.config.read_text())["columns"] == columns
    assert summary(project, "import", "my sample.txt")["added"] == 2
    project.run("check", "job.toml")


def test_files_that_are_read_ahead_arrive_in_order_with_rising_accept_times(make_project):
    """The first file is the slowest to read, and a copy of the second follows it."""
    project = make_project(CONFIG)
    counts = [200_000, 3, 140_000, 5, 70_000]
    files = [project.write(f"{at}.tsv", numbers(count)) for at, count in enumerate(counts)]
    files.insert(2, project.write("copy.tsv", numbers(3)))
    result = summary(project, "import", *files, env={"RAYON_NUM_THREADS": "8"})
    assert [file["added"] for file in result["files"]] == [200_000, 3, 0, 140_000, 5, 70_000]
    assert result["already_there"] == 3

    rows = read_table(project, ["n", "_accept_time"])
    assert rows["n"].to_pylist() == [n for count in counts for n in range(count)]
    times = rows["_accept_time"].cast(pa.int64()).to_pylist()
    assert times == sorted(times)


def test_a_file_after_one_that_stops_the_run_leaves_nothing_in_the_store(make_project):
    project = make_project(CONFIG)
    first = project.write("first.tsv", numbers(100_000) + "bad\trow\n" * 3)
    arguments = ["import", first, project.write("later", CSV), "--max-rejects", "2"]
    result = project.run(*arguments, check=False, env={"RAYON_NUM_THREADS": "8"})
    assert "stopped after more than 2 bad rows" in result.stderr
    assert read_table(project, ["n"]).num_rows == 100_000
    assert len(list(project.folder.glob("table/data/*/*"))) == 1
