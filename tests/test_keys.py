"""Master keys from a file, the environment and Vault: rotated while rows flow, and retired."""

import json
import os
import tomllib

import pytest
from table_contents import lines, send_ids, wait_for_ids

import headrace
from testbed.process import wait_for
from testbed.vault import running_vault

CONFIG = {
    "table": {"name": "clicks", "commit_interval": "50ms"},
    "columns": {"id": "int64"},
    # Merges would move files from one key to another while they are counted.
    "upkeep": {"enabled": False},
}
JOB = {"name": "ids", "batch_size": 1, "follow": True, "passthrough": ["id"]}


def listed(project):
    return json.loads(project.run("keys", "list", "--json").stdout)["keys"]


def key_file(project):
    return tomllib.loads((project.folder / "keys.toml").read_text())


def rotate(project, *roles):
    """Returns the id of the key that was current, once `roles` have left it."""
    old = key_file(project)["current"]
    project.run("keys", "rotate")
    new = key_file(project)["current"]
    wait_for(lambda: all(new in role.output() for role in roles), "the roles to take the new key")
    return old


def refusal(project, *command, env=None):
    result = project.run(*command, check=False, env=env)
    assert result.returncode != 0
    return result.stderr


def wait_for_refusal(project, key, cause):
    wait_for(lambda: cause in refusal(project, "keys", "retire", key), f"a refusal for {cause!r}")


def retire(project, key):
    wait_for(lambda: not listed(project)[0]["pipeline"], "the pipeline to be done with the key")
    project.run("keys", "reseal")
    project.run("keys", "retire", key)
    assert key not in key_file(project)["master"]


def import_ids(project, *ids):
    project.run("import", project.write("rows.jsonl", lines({"id": id} for id in ids)))


def ids_through_pyarrow(project):
    return headrace.dataset(project.config).to_table()["id"].to_pylist()


def test_a_trainer_reads_on_through_rotation_and_retirement(make_project):
    project = make_project(CONFIG)
    ingest, master = project.start("ingest"), project.start_readers(workers=1)
    send_ids(ingest, [0, 1])
    assert ingest.post("/v1/events", '{"id": "many"}')["rejected"]

    with headrace.Loader(master.url, JOB) as loader:
        ids = (batch.passthrough["id"][0].as_py() for batch in loader)
        assert next(ids) == 0
        assert "`headrace keys rotate` first" in refusal(
            project, "keys", "retire", key_file(project)["current"]
        )
        stale = (project.folder / "keys.toml").read_text()
        old = rotate(project, ingest)
        send_ids(ingest, [2])
        assert [next(ids), next(ids)] == [1, 2]
        assert ids_through_pyarrow(project) == [0, 1, 2]
        assert [(key["state"], key["data_files"]) for key in listed(project)] == [
            ("old", 1),
            ("current", 1),
        ]
        causes = refusal(project, "keys", "retire", old)
        assert "data files (1)" in causes
        assert "rejects, stored jobs or artifacts (2)" in causes

        retire(project, old)
        send_ids(ingest, [3])
        assert next(ids) == 3
        loader.mark("model", loader.state_dict())

    # These start afresh, without the retired key.
    assert ids_through_pyarrow(project) == [0, 1, 2, 3]
    assert "many" in project.run("rejects", "--json").stdout
    with headrace.Loader.replay(project.config, "model") as replay:
        assert sum(map(len, replay)) == 4
    assert [key["state"] for key in listed(project)] == ["retired", "current"]

    project.write("keys.toml", stale)
    assert "has been retired" in refusal(project, "import", project.write("a.jsonl", '{"id": 9}'))


def test_a_key_is_kept_for_a_node_that_is_down_and_for_kafka(make_project, kafka_section):
    project = make_project(CONFIG | {"kafka": kafka_section | {"partitions": 1}})
    ingest = project.start("ingest")
    send_ids(ingest, [0])
    wait_for(lambda: ingest.metric("headrace_ingest_spool_bytes") == 0, "the spool to empty")
    ingest.kill()
    old = rotate(project)
    assert "ingest node" in refusal(project, "keys", "retire", old)

    ingest.start()
    send_ids(ingest, [1])
    assert listed(project)[0]["data_files"] == 0
    wait_for_refusal(project, old, "still in its spool, Kafka or the join")
    project.start("compact")
    assert wait_for_ids(project, 2) == [0, 1]
    retire(project, old)
    assert ids_through_pyarrow(project) == [0, 1]


def test_a_key_is_kept_while_the_join_holds_its_events(make_project):
    join = {"key": "id", "window": "1h", "outcomes": {"click": {"type": "int32"}}}
    project = make_project(CONFIG | {"join": join})
    ingest = project.start("ingest")
    send_ids(ingest, [0])
    wait_for_refusal(project, rotate(project, ingest), "still in its spool, Kafka or the join")


def test_a_retirement_that_could_not_be_saved_leaves_the_key_usable(make_project):
    project = make_project(CONFIG)
    project.run("keys", "rotate", "--stage")
    staged = key_file(project)["staged"]
    in_the_way = project.folder / "keys.toml.new"
    in_the_way.mkdir()
    assert "cannot change the key file" in refusal(project, "keys", "retire", staged)
    in_the_way.rmdir()
    project.run("keys", "rotate")
    import_ids(project, 0)
    assert (listed(project)[1]["id"], listed(project)[1]["data_files"]) == (staged, 1)


def test_keys_in_the_environment_rotate_in_two_steps(make_project, monkeypatch):
    project = make_project(CONFIG | {"table": {"name": "t", "keys": "env:TEST_KEYS"}}, init=False)
    on_file = {"HEADRACE__TABLE__KEYS": "keys.toml"}
    assert "TEST_KEYS is not set" in refusal(project, "init")
    project.run("init", env=on_file)

    def publish():
        text = (project.folder / "keys.toml").read_text()
        monkeypatch.setenv("TEST_KEYS", text)
        return text

    before = publish()
    assert "HEADRACE__TABLE__KEYS=FILE" in refusal(project, "keys", "rotate")
    project.run("keys", "rotate", "--stage", env=on_file)
    staged = publish()
    import_ids(project, 0)
    project.run("keys", "rotate", env=on_file)
    publish()
    import_ids(project, 1)
    assert [key["data_files"] for key in listed(project)] == [1, 1]

    # A process that is one step behind reads all that the others write; two steps is too far.
    (project.folder / "keys.toml").unlink()
    monkeypatch.setenv("TEST_KEYS", staged)
    assert ids_through_pyarrow(project) == wait_for_ids(project, 2) == [0, 1]
    assert "every machine needs the new keys" in refusal(
        project, "export", "out", env={"TEST_KEYS": before}
    )


@pytest.fixture(scope="module")
def vault(tmp_path_factory):
    with running_vault(tmp_path_factory.mktemp("vault")) as vault:
        yield vault


def use_transit_key(vault, monkeypatch, name):
    vault.call(f"transit/keys/{name}")
    env = vault.environment(f"transit/encrypt/{name}", f"transit/decrypt/{name}")
    for variable, value in env.items():
        monkeypatch.setenv(variable, value)


def test_vault_wraps_the_keys_of_a_live_pipeline(make_project, vault, monkeypatch):
    use_transit_key(vault, monkeypatch, "live")
    project = make_project(CONFIG, init=False)
    project.run("init", "--vault-key", "transit/live")
    service = project.start("serve", env={"HEADRACE_LOG": "trace"})
    send_ids(service, [0])
    service.wait_for_rows(1)

    # Once the file is wrapped anew, Vault's first version can go.
    vault.call("transit/keys/live/rotate")
    old = rotate(project, service)
    vault.call("transit/keys/live/config", {"min_decryption_version": 2})
    stored = key_file(project)
    secrets = [stored["identity"], *stored["master"].values()]
    assert [secret[:9] for secret in secrets] == ["vault:v2:"] * 3
    send_ids(service, [1])
    assert wait_for_ids(project, 2) == ids_through_pyarrow(project) == [0, 1]
    retire(project, old)

    vault.pause()
    try:
        send_ids(service, [2])
        service.wait_for_rows(3)
    finally:
        vault.resume()
    assert ids_through_pyarrow(project) == [0, 1, 2]

    project.run("keys", "unwrap")
    plain = key_file(project)
    for secret in [os.environ["VAULT_TOKEN"], plain["identity"], *plain["master"].values()]:
        assert secret not in service.output()


def test_keys_move_into_and_out_of_vault_and_its_refusals_are_clear(
    make_project, vault, monkeypatch
):
    project = make_project(CONFIG)
    import_ids(project, 0)
    plain = key_file(project)
    use_transit_key(vault, monkeypatch, "moved")

    encrypt_only = vault.environment("transit/encrypt/moved")
    denied = refusal(project, "keys", "wrap", "transit/moved", env=encrypt_only)
    assert "policy may update transit/decrypt/moved" in denied
    assert encrypt_only["VAULT_TOKEN"] not in denied
    assert key_file(project) == plain

    project.run("keys", "wrap", "transit/moved")
    assert plain["identity"] not in (project.folder / "keys.toml").read_text()
    assert ids_through_pyarrow(project) == [0]
    for change, remedy in [
        ({"VAULT_ADDR": ""}, "set VAULT_ADDR"),
        ({"VAULT_TOKEN": ""}, "set VAULT_TOKEN"),
        ({"VAULT_TOKEN": "expired"}, "403 Forbidden"),
        ({"VAULT_CACERT": ""}, "VAULT_CACERT"),
    ]:
        assert remedy in refusal(project, "keys", "list", env=change)
    project.start("master", env={"VAULT_TOKEN": ""})

    token = vault.environment("transit/decrypt/moved")["VAULT_TOKEN"]
    from_file = {"VAULT_TOKEN": "", "VAULT_TOKEN_FILE": str(project.write("token", token + "\n"))}
    project.run("keys", "unwrap", env=from_file)
    assert key_file(project) == plain


def test_the_list_shows_a_key_that_files_need_and_the_key_file_lacks(make_project):
    project = make_project({"table": {"name": "stale"}, "columns": {"id": "int64"}})
    stale = (project.folder / "keys.toml").read_text()
    project.run("keys", "rotate")
    project.run("import", project.write("rows.jsonl", '{"id": 1}'))
    project.write("keys.toml", stale)
    listed = json.loads(project.run("keys", "--json").stdout)["keys"]
    assert [(key["state"], key["data_files"]) for key in listed] == [("current", 0), ("missing", 1)]
    assert "lacks this key" in project.run("keys", "list").stdout
