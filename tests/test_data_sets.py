"""A folder or an S3 prefix as one data set, for `import`, `send` and `init --from`."""

import gzip
import json
import os
import shutil
import tomllib
import uuid
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from table_contents import read_table, read_tuples
from test_files import as_parquet, summary

from testbed.minio import BUCKET, SECRET_KEY
from testbed.opens import Opens
from testbed.oversized import run_measured

COLUMNS = {"user": "int64", "item": "int64", "country": "string", "day": "int32"}
CONFIG = {"table": {"name": "t", "commit_interval": "20ms"}, "columns": COLUMNS}
COUNTRIES = ["de", None, "a/b=c", "São Paulo", "50%", "x+y:z"]


def write_all(project, files):
    for name, content in files.items():
        project.write(f"lake/{name}", content)


def new_prefix(project, minio):
    project.env.update(minio.env)
    return f"{BUCKET}/lakes/{uuid.uuid4().hex}"


def put(minio, path, content):
    with minio.files().open_output_stream(path, compression=None) as stream:
        stream.write(content.encode() if isinstance(content, str) else content)


@pytest.mark.parametrize("way", ["import", "send", "s3"])
def test_partitions_that_pyarrow_wrote_are_columns(make_project, request, way):
    project = make_project(CONFIG)
    users = range(len(COUNTRIES))
    rows = pa.table({"user": users, "item": users, "country": COUNTRIES, "day": [7] * len(users)})
    how = {"format": "parquet", "partitioning": ["day", "country"], "partitioning_flavor": "hive"}
    if way == "s3":
        minio = request.getfixturevalue("minio")
        prefix = new_prefix(project, minio)
        ds.write_dataset(rows, prefix, filesystem=minio.files(), **how)
        put(minio, f"{prefix}/_temporary/0/part-0.csv", "user\n99\n")
        put(minio, f"{prefix}-other/part-0.csv", "user\n99\n")
        result = project.run("import", f"s3://{prefix}")
        assert summary(project, "import", f"s3://{prefix}/day=7/")["added"] == 0
    else:
        ds.write_dataset(rows, project.folder / "lake", **how)
        service = way == "send" and project.serve()
        result = project.run(way, "lake", *(["--to", service.url] if service else []))
        if service:
            service.wait_for_rows(len(users))
    assert read_table(project, COLUMNS).sort_by("user").to_pylist() == rows.to_pylist()
    assert ("day=7/country=de/part-0.parquet",) in read_tuples(project, ["_producer"])
    assert result.stderr == ""


def test_every_format_gets_its_partition_and_a_files_own_value_wins(make_project):
    project = make_project(CONFIG)
    files = {
        "day=01/country=de/a.csv": "item,user\n10,1\n",
        "day=02/country=de/b.jsonl": '{"user": 2, "country": "at"}\n{"user": 3}\n',
        "day=03/Country=fr/000000_0": "4\x0140\n",
        "day=04/run=7/c.parquet": as_parquet(pa.table({"user": [5], "day": [9]})),
    }
    write_all(project, files)
    result = project.run("import", "lake")
    assert read_tuples(project) == [
        (1, 10, "de", 1),
        (2, None, "at", 2),
        (3, None, "de", 2),
        (4, 40, "fr", 3),
        (5, None, None, 9),
    ]
    assert 'no column for: "run"' in result.stderr

    project.write("lake/day=soon/d.csv", "user\n6\n")
    refusal = project.run("import", "lake", check=False)
    assert refusal.returncode == 1 and 'column "day": its partition' in refusal.stderr


def test_equal_files_in_two_partitions_both_load_and_only_once(make_project):
    project = make_project(CONFIG)
    write_all(project, {f"day={day}/part.csv": "user\n1\n" for day in (1, 2)})
    assert summary(project, "import", "lake")["added"] == 2
    shutil.copytree(project.folder / "lake", project.folder / "copy")
    (project.folder / "lake/latest").symlink_to("day=2")
    for same in ("lake", "lake/day=2", "lake/day=1/../day=2", "lake/day=1/part.csv", "copy"):
        assert summary(project, "import", same)["added"] == 0
    assert read_tuples(project, ["user", "day"]) == [(1, 1), (1, 2)]


def test_a_file_that_the_table_has_by_its_content_alone_is_not_loaded_again(make_project):
    """Versions from before partitions knew every file so, as a file in none still is."""
    project = make_project(CONFIG)
    project.run("import", project.write("old.csv", "user\n1\n"))
    write_all(project, {f"day={day}/part.csv": "user\n1\n" for day in (1, 2)})
    assert "without its partition" in project.run("import", "lake/day=1").stderr
    assert summary(project, "import", "lake/day=2")["added"] == 1
    project.write("lake/day=0/part.csv", "user\n1\n")
    (project.folder / "lake/day=1/part.csv").touch()
    project.run("import", "lake")
    assert read_tuples(project, ["user", "day"]) == [(1, None), (1, 2), (1, 0)]


def test_side_files_and_empty_parts_are_passed_over_and_doubtful_ones_named(make_project):
    project = make_project(CONFIG)
    markers = ["_SUCCESS", ".p1.csv.crc", "_temporary/0/p.csv", "_committed_1", "day=1_$folder$"]
    doubtful = ["README.md", "_late.csv", "p9.csv.tmp", ".old/p.csv"]
    write_all(project, dict.fromkeys(markers + doubtful, "user\n99\n"))
    no_rows = as_parquet(pa.table({"user": pa.array([], pa.int64())}))
    write_all(project, {"p0.csv": "", "p1.csv": "user\n", "p2": no_rows, "_day=1/p3": "user\n1\n"})
    notes = project.run("import", "lake").stderr
    assert read_tuples(project, ["user"]) == [(1,)]
    assert all(f'"{name.split("/")[0]}"' in notes for name in doubtful)
    assert not any(name.split("/")[0] in notes for name in markers)
    assert summary(project, "import", "lake/_late.csv")["added"] == 1


@pytest.mark.parametrize("arguments", [["lake"], ["lake/xaa", "lake/xab", "lake/xac", "lake/xad"]])
def test_a_part_with_no_header_follows_the_header_before_it(make_project, arguments):
    project = make_project({**CONFIG, "columns": {"user": "int64", "item": "int64"}})
    files = {"xaa": "item,user\n10,1\n", "xab": "20,2\n", "xac": "user,x,item\n", "xad": "3,,30\n"}
    write_all(project, files)
    assert "header of the file before it" in project.run("import", *arguments).stderr
    assert read_tuples(project) == [(1, 10), (2, 20), (3, 30)]


def test_a_header_is_remembered_for_parts_that_come_later(make_project):
    project = make_project({**CONFIG, "columns": {"user": "int64", "item": "int64"}})
    for name, content in {"xaa": "item,user\n10,1\n", "xab": "20,2\n", "xac": "30,3\n"}.items():
        project.write(f"lake/{name}", content)
        with Opens([project.folder / "lake"]) as opens:
            project.run("import", "lake")
        assert opens.files == [name]
    assert read_tuples(project) == [(1, 10), (2, 20), (3, 30)]


def test_a_header_outlives_the_parts_that_had_it(make_project):
    project = make_project({**CONFIG, "columns": {"user": "int64", "item": "int64"}})
    first = project.write("lake/xaa", "item,user\n10,1\n")
    project.run("import", "lake")
    first.unlink()
    project.write("lake/xab", "20,2\n")
    project.run("import", "lake")
    assert read_tuples(project) == [(1, 10), (2, 20)]


def test_a_file_that_has_grown_is_known_when_it_is_copied_or_compressed(make_project):
    project, text = make_project(CONFIG), "user\n"
    for more in ("1\n", "2\n3", "4\n5\n"):
        text += more
        file = project.write("lake/a.csv", text)
        notes = project.run("import", "lake").stderr
    assert "cut short" in notes
    write_all(project, {"a.csv.gz": gzip.compress(text.encode()), "b.csv": text})
    file.unlink()
    project.run("import", "lake")
    assert read_tuples(project, ["user"]) == [(1,), (2,), (3,), (34,), (5,)]


def test_a_replayed_reject_has_its_partition(make_project):
    project = make_project(CONFIG)
    project.write("lake/country=de/day=3/a.csv", 'user,item\n1,1\n2,"1,000"\n3,x\n')
    project.run("import", "lake", check=False)
    rejects = json.loads(project.run("rejects", "--json").stdout)["rejects"]
    assert {reject["source"] for reject in rejects} == {"country=de/day=3/a.csv"}
    project.run("import", "lake", "--decimal-mark", "point", check=False)
    project.write("fixes.json", json.dumps({"rejects": [{**rejects[-1], "row": "3,3"}]}))
    project.run("rejects", "--replay", "--fixes", "fixes.json")
    assert summary(project, "import", "lake")["added"] == 0
    assert read_tuples(project) == [(1, 1, "de", 3), (2, 1000, "de", 3), (3, 3, "de", 3)]


def test_many_small_files_share_commits_and_keep_their_order(make_project):
    project = make_project(CONFIG)
    write_all(project, {f"day={n // 50}/p{n}.csv": f"user\n{n}\n" for n in range(300)})
    project.write("lake/day=4/p222.csv", b"PAR1\x15 and no footer")
    stopped = project.run("import", "lake", check=False)
    assert "p222.csv" in stopped.stderr and "were not read: 77" in stopped.stderr
    project.write("lake/day=4/p222.csv", "user\n222\n")
    with ThreadPoolExecutor() as pool:
        runs = list(pool.map(lambda _: summary(project, "import", "lake"), range(3)))
    assert sum(run["added"] for run in runs) == 78
    assert all(run["added"] + run["already_there"] == 300 for run in runs)
    expected = [(n, n // 50, f"day={n // 50}/p{n}.csv") for n in range(300)]
    assert read_tuples(project, ["user", "day", "_producer"]) == expected
    assert len(list(project.folder.glob("table/log/*"))) < 10


def test_a_file_that_changes_is_read_again_even_with_its_old_size_and_time(make_project):
    project = make_project(CONFIG)
    file = project.write("lake/a.csv", "user\n1\n")
    project.run("import", "lake")
    before = file.stat()
    file.write_text("user\n2\n")
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "vanished or been rewritten" in project.run("import", "lake").stderr
    assert read_tuples(project, ["user"]) == [(1,), (2,)]


def test_a_ledger_that_is_newer_than_the_log_hides_no_file(make_project):
    project = make_project(CONFIG)
    shutil.copytree(project.folder / "table/log", project.folder / "backup")
    project.write("lake/a.csv", "user\n1\n")
    project.run("import", "lake")
    shutil.rmtree(project.folder / "table/log")
    shutil.copytree(project.folder / "backup", project.folder / "table/log")
    assert summary(project, "import", "lake")["added"] == 1


def test_a_compaction_is_warned_of_once_and_a_rename_or_deletion_is_not(make_project):
    project, warning = make_project(CONFIG), "--dedupe-on"
    lake = project.folder / "lake"
    write_all(project, {f"{n}.csv": f"user\n{n}\n" for n in range(3)})
    project.run("import", "lake")
    (lake / "0.csv").rename(lake / "renamed.csv")
    assert warning not in project.run("import", "lake").stderr
    project.write("lake/3.csv", "user\n3\n")
    assert warning not in project.run("import", "lake").stderr
    (lake / "3.csv").unlink()
    assert warning not in project.run("import", "lake").stderr

    # A compactor writes its file before it deletes the old ones.
    project.write("lake/all.csv", "user\n1\n2\n3\n")
    assert "rewritten (1)" in project.run("import", "lake").stderr
    for name in ("1.csv", "2.csv"):
        (lake / name).unlink()
    assert "rewritten (2)" in project.run("import", "lake").stderr
    assert warning not in project.run("import", "lake").stderr


def test_a_draft_has_the_partitions_and_skips_an_empty_first_part(make_project, minio):
    project = make_project(init=False)
    prefix = new_prefix(project, minio)
    put(minio, f"{prefix}/country=de/part-0.csv", "user_id,price,click\n")
    put(minio, f"{prefix}/country=fr/part-0.csv", "user_id,price,click\n4,6.5,0\n5,7.5,1\n")
    project.run("init", "--from", f"s3://{prefix}")
    types = tomllib.loads(project.config.read_text())["columns"]
    assert types == {"user_id": "int64", "price": "float64", "click": "int64", "country": "string"}
    project.run("import", f"s3://{prefix}")
    assert read_tuples(project) == [(4, 6.5, 0, "fr"), (5, 7.5, 1, "fr")]


def test_a_large_object_is_not_held_in_memory(make_project, minio):
    project = make_project(CONFIG)
    prefix = new_prefix(project, minio)
    rows, width = 4_000, 64 << 10
    padding = np.random.default_rng(0).bytes(rows * width)
    wide = pa.FixedSizeBinaryArray.from_buffers(
        pa.binary(width), rows, [None, pa.py_buffer(padding)]
    )
    options = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    table = pa.table({"user": range(rows), "unread": wide})
    pq.write_table(table, f"{prefix}/big.parquet", filesystem=minio.files(), **options)
    put(minio, f"{prefix}/small.parquet", as_parquet(pa.table({"user": [-1]})))
    small, big = (
        run_measured(project, "import", f"s3://{prefix}/{name}.parquet")
        for name in ("small", "big")
    )
    assert (big.peak_mib - small.peak_mib) << 20 < len(padding) / 2, (small, big)
    assert read_table(project, ["user"])["user"].to_pylist() == list(range(-1, rows))


def test_a_wrong_address_or_key_is_named(make_project, minio):
    project = make_project(CONFIG)
    prefix = new_prefix(project, minio)
    for location, env, cause in [
        (f"s3://{prefix}", {}, "the prefix has no files"),
        ("s3://no-such-bucket/x", {}, "check the bucket's name"),
        (f"s3://{prefix}", {"AWS_ACCESS_KEY_ID": "other"}, "check AWS_ACCESS_KEY_ID"),
        ("gs://bucket/x", {}, "only s3://bucket/prefix"),
    ]:
        result = project.run("import", location, env=env, check=False)
        assert result.returncode == 1 and cause in result.stderr, result.stderr
        assert SECRET_KEY not in result.stderr
