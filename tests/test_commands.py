"""`init`, `check`, and what every role does at its port."""

import json
import urllib.error

import pytest
from numbered_table import CONFIG, JOB, NumberedTable

MINIMAL = '[table]\nname = "t"\n\n[columns]\nid = "int64"\n'


def refusal(project, *arguments):
    result = project.run(*arguments, check=False)
    assert result.returncode == 1 and result.stdout == ""
    return result.stderr


def test_init_makes_private_keys_and_never_replaces_them(make_project):
    project = make_project(MINIMAL, init=False)
    assert "losing the keys loses the data" in project.run("init").stdout
    keys = project.folder / "keys.toml"
    assert keys.stat().st_mode & 0o777 == 0o600
    first = keys.read_bytes()
    assert "Neither was changed" in project.run("init").stdout
    project.write("second.toml", MINIMAL.replace("\n\n", '\nstore = "second"\n\n'))
    project.run("init", "--config", "second.toml")
    assert keys.read_bytes() == first

    keys.unlink()
    assert "keys.toml" in refusal(project, "init")
    assert not keys.exists()


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        (MINIMAL.replace("name", "nmae"), "line 2, at `table.nmae`: unknown key `nmae`; did you"),
        (MINIMAL + "[kafak]\n", "line 6, at `kafak`: unknown key `kafak`; did you mean `kafka`?"),
        (MINIMAL.replace("int64", "int46"), "line 5, at `columns.id`"),
        (MINIMAL.replace('"t"', "“t”"), "use straight quotes"),
        (MINIMAL.replace("id =", "id\u00a0="), "no-break space"),
        (MINIMAL.replace("\n\n", "\ncommit_interval = 5\n"), 'with its unit, like "10s"'),
        (MINIMAL + '[worker]\nmemory = "lots"\n', 'write one like "512MiB"'),
        ('[table]\nname = "t"\n', "`columns` is required; add it"),
    ],
)
def test_a_bad_config_is_explained(make_project, config, expected):
    message = refusal(make_project(config, init=False), "init")
    assert "headrace.toml" in message and expected in message


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_saved_on_windows_is_read(make_project, encoding):
    project = make_project(init=False)
    project.write("headrace.toml", MINIMAL.replace("\n", "\r\n").encode(encoding))
    assert "Created the table `t`" in project.run("init").stdout


def test_check_prints_the_first_batch(make_project):
    table = NumberedTable(make_project(CONFIG))
    job = table.project.write("job.toml", {**JOB, "follow": True, "passthrough": ["_accept_time"]})
    assert "No row is in its stream yet" in table.project.run("check", job).stdout
    report = json.loads(table.add(20).project.run("check", job, "--json", "--rows", "3").stdout)
    assert (report["rows"], report["positions"]) == (16, [0, 1, 2])
    assert report["dense"] == [{"name": "x", "values": [0, 0.5, 1]}]
    assert report["sparse"][1] == {"name": "items", "values": [[], [1], [2, 2]]}
    assert report["passthrough"][0]["values"][0].endswith("Z")


def test_check_explains_a_bad_job(make_project):
    project = make_project(CONFIG)
    for job, expected in [
        ('name = "a"\nbatch_sise = 3', "job.toml, line 2, at `batch_sise`"),
        ('[[dense]]\ncolumns = ["lable"]', "did you mean `label`?"),
        ('filter = "x >"', "job.toml: filter"),
    ]:
        assert expected in refusal(project, "check", project.write("job.toml", job).name)


def test_a_role_explains_why_it_cannot_start(make_project):
    project = make_project(MINIMAL, init=False)
    assert "run `headrace init`" in refusal(project, "master")
    project.run("init")
    taken = f"127.0.0.1:{project.start('master').port}"
    assert "choose another with --listen" in refusal(project, "master", "--listen", taken)
    assert "insecure = true" in refusal(project, "master", "--listen", "0.0.0.0:0")


@pytest.mark.parametrize("header", [{"Origin": "http://a.example"}, {"Host": "a.example"}])
def test_a_web_page_cannot_post_events(make_project, header):
    service = make_project(MINIMAL).serve()
    with pytest.raises(urllib.error.HTTPError, match="403"):
        service.post("/v1/events", '{"id": 1}', header)
    assert service.post("/v1/events", '{"id": 2}')["accepted"] == 1
    service.wait_for_rows(1)
    assert service.stop() == 0


def test_import_refuses_a_config_whose_columns_the_table_lacks(make_project):
    project = make_project(MINIMAL)
    project.write("headrace.toml", MINIMAL + 'added = "string"\n')
    rows = project.write("rows.csv", "id,added\n1,kept\n")
    assert "headrace schema --apply" in refusal(project, "import", rows)
    assert "headrace schema --apply" in project.serve().output()
    project.run("schema", "--apply")
    project.run("import", rows)
    job = project.write("job.toml", {"passthrough": ["added"]})
    assert '"kept"' in project.run("check", job).stdout
