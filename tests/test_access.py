"""TLS, tokens and their roles, and the guard against web pages."""

import hashlib
import re
import socket
import ssl
import urllib.error
import urllib.request

import pytest
from table_contents import send_ids

import headrace
from headrace.errors import HeadraceError
from testbed.authority import Authority
from testbed.checkout import ROOT
from testbed.process import wait_for
from testbed.project import TOKEN_ROLES, Project

CONFIG = {
    "table": {"name": "clicks", "commit_interval": "50ms"},
    "columns": {"id": "int64"},
}
JOB = {"name": "ids", "batch_size": 100, "passthrough": ["id"]}

# The first pattern that matches a route gives its role.
ROLE_OF_ROUTE = [
    (r"POST /v1/(events|outcomes)|POST /headrace\.v1\.Ingest/.*", "produce"),
    (r"POST /headrace\.v1\.Master/(Leases?|Report|Heartbeat)", "worker"),
    (r"POST /v1/features|POST /headrace\.v1\.(Master|Worker|SharedMemory|Features)/.*", "train"),
    (r"(GET|HEAD) /(v1/(status|history|example|columns)|metrics)?", "observe"),
    (r"DELETE /v1/.*", "admin"),
]
HTTP_STATUS_OF_GRPC = {"16": 401, "7": 403, "12": 404}


def ask(service, method, path, token=None, headers=()):
    """The reply's status, headers and text. A gRPC refusal has the status that HTTP would give."""
    headers = dict(headers)
    if token:
        headers["Authorization"] = f"Bearer {token}"
    if path.startswith("/headrace."):
        headers["Content-Type"] = "application/grpc"
    body = b"" if method == "POST" else None
    request = urllib.request.Request(service.url + path, body, headers, method=method)
    try:
        reply = service.opener.open(request, timeout=60)
    except urllib.error.HTTPError as error:
        reply = error
    with reply:
        status = HTTP_STATUS_OF_GRPC.get(reply.headers["grpc-status"], reply.status)
        return status, reply.headers, reply.read().decode()


def shared_project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("access"), CONFIG)
    project.run("init")
    return project


@pytest.fixture(scope="module")
def unlocked(tmp_path_factory):
    with shared_project(tmp_path_factory) as project:
        yield project.serve()


@pytest.fixture(scope="module")
def locked(tmp_path_factory):
    with shared_project(tmp_path_factory) as project:
        project.lock()
        project.serve()
        yield project


@pytest.fixture(scope="module")
def routes(unlocked):
    """Every method and path: gRPC's from the .proto files, and HTTP's from the routers' source."""
    found = []
    for file in ROOT.glob("proto/*.proto"):
        for service, body in re.findall(
            r"^service (\w+) \{(.*?)^\}", file.read_text(), re.S | re.M
        ):
            calls = re.findall(r"^\s*rpc (\w+)", body, re.M)
            found += [("POST", f"/headrace.v1.{service}/{call}") for call in calls]
    for file in ROOT.glob("*/src/**/*.rs"):
        source = file.read_text()
        if "axum" not in source:
            continue
        assert not re.search(r"\.nest(_service)?\(", source), f"{file} hides its routes' paths"
        for literal in re.findall(r"\.route(?:_service)?\(\s*([^,]+),", source):
            if "SERVICE_NAME" in literal:
                continue
            assert literal.startswith('"'), f"{file} has a route that this test cannot read"
            path = literal.strip('"')
            # The router itself says which methods it has there.
            allowed = ask(unlocked, "OPTIONS", path)[1]["Allow"] or ""
            found += [(method, path) for method in allowed.split(",") if method]
    assert {("POST", "/v1/events"), ("POST", "/headrace.v1.Worker/Fetch")} < set(found)
    return [route for route in found if route[1] != "/healthz"]


def test_every_route_needs_a_token_with_its_role(locked, routes):
    service, tokens = locked.roles[0], locked.locks.tokens
    for method, path in routes:
        route = f"{method} {path}"
        roles = [role for pattern, role in ROLE_OF_ROUTE if re.fullmatch(pattern, route)]
        assert roles, f"{route} has no role"
        assert ask(service, method, path)[0] == 401, route
        assert ask(service, method, path, "headrace_unknown")[0] == 401, route
        for role in TOKEN_ROLES:
            status = ask(service, method, path, tokens[role])[0]
            if role in (roles[0], "admin"):
                assert status not in (401, 403, 404, 405), f"{route} as {role}"
            else:
                assert status == 403, f"{route} as {role}"
    assert ask(service, "GET", "/healthz")[0] == 200
    assert service.metric("headrace_access_refused_total") >= 5 * len(routes)


def test_a_route_with_no_role_is_closed_even_to_an_admin(locked):
    service, admin = locked.roles[0], locked.locks.tokens["admin"]
    for method, path in [
        ("POST", "/headrace.v1.Master/Unheard"),
        ("GET", "/v1/status/"),
        ("GET", "/healthz/../metrics"),
        ("POST", "/healthz"),
    ]:
        assert ask(service, method, path)[0] == 401
        assert ask(service, method, path, admin)[0] == 403


def test_the_hash_in_the_tokens_file_is_no_token(locked):
    digest = hashlib.sha256(locked.locks.tokens["admin"].encode()).hexdigest()
    assert digest in (locked.folder / "tokens.toml").read_text()
    assert ask(locked.roles[0], "GET", "/v1/status", digest)[0] == 401


def test_rows_flow_between_locked_roles_and_refusals_say_what_to_do(make_project):
    project = make_project(CONFIG)
    locks = project.lock()
    ingest, master = project.start("ingest"), project.start_readers(workers=1)
    project.write("rows.jsonl", '{"id": 1}\n{"id": 2}\n')
    send = ("send", "rows.jsonl", "--to", ingest.url)
    project.run(*send, env=locks.environment("produce"))
    master.wait_for_rows(2)

    def read(role):
        options = {"token": locks.tokens[role], "ca_file": locks.authority.ca_file}
        with headrace.Loader(master.url, JOB, **options) as loader:
            return [id for batch in loader for id in batch.passthrough["id"].to_pylist()]

    assert read("train") == [1, 2]
    with pytest.raises(HeadraceError, match='"test-produce" lacks the role `train`'):
        read("produce")

    stranger = Authority(project.folder / "stranger").ca_file
    for change, remedy in [
        ({"HEADRACE_TOKEN": ""}, "set HEADRACE_TOKEN"),
        ({"HEADRACE_TOKEN": locks.tokens["train"]}, "--role produce"),
        ({"HEADRACE_CA_FILE": str(stranger)}, "set HEADRACE_CA_FILE"),
        ({"HEADRACE_TLS_NAME": "another.test"}, "a name that the certificate bears"),
    ]:
        result = project.run(*send, env=locks.environment("produce") | change, check=False)
        assert result.returncode != 0
        assert remedy in result.stderr

    impostor = project.start(
        "worker", "--master", master.url, env=locks.environment("train"), wait=False
    )
    assert impostor.wait() != 0
    assert "lacks the role `worker`" in impostor.output()


def test_tokens_and_certificates_change_without_a_restart(make_project):
    project = make_project(CONFIG)
    locks = project.lock()
    master = project.start("master")

    def status_with(token):
        return ask(master, "GET", "/v1/status", token)[0]

    new = project.run("tokens", "add", "on-call", "--role", "observe,train").stdout.strip()
    project.run("tokens", "remove", "test-observe")
    assert "on-call\tobserve, train" in project.run("tokens", "list").stdout
    locks.authority.issue(project.folder / "tls.crt", project.folder / "tls.key", "127.0.0.1")
    renewed = (project.folder / "tls.crt").read_text()
    wait_for(lambda: status_with(locks.tokens["observe"]) == 401, "the token to be revoked")
    wait_for(
        lambda: ssl.get_server_certificate(("127.0.0.1", master.port)) == renewed,
        "the new certificate",
    )
    assert status_with(new) == 200

    project.write("tokens.toml", f"[[token]]\nname = 'pasted'\nroles = ['{new}']")
    wait_for(lambda: "not a valid tokens file" in master.output(), "the bad file to be reported")
    assert (status_with(new), status_with(None)) == (200, 401)
    assert new not in master.output()


def test_a_role_reads_a_tokens_file_from_another_tool_but_not_an_empty_token(make_project):
    project = make_project(CONFIG | {"server": {"tokens": "tokens.toml"}})

    def write(token):
        digest = hashlib.sha256(token.encode()).hexdigest()
        text = f"[[token]]\r\nname = 'a'\r\nroles = ['observe']\r\nsha256 = '{digest}'\r\n"
        project.write("tokens.toml", text.encode("utf-16"))

    write("from-powershell")
    master = project.start("master")
    assert ask(master, "GET", "/v1/status", "from-powershell")[0] == 200
    write("")
    wait_for(lambda: "hash of an empty text" in master.output(), "the file to be refused")


def test_a_silent_or_plain_connection_holds_up_no_other(locked):
    service = locked.roles[0]
    address = ("127.0.0.1", service.port)
    with socket.create_connection(address), socket.create_connection(address) as plain:
        plain.sendall(b"GET /healthz HTTP/1.1\r\n\r\n")
        assert not plain.recv(100).startswith(b"HTTP")
        assert service.get("/healthz") == "ok\n"


def test_an_address_beyond_loopback_needs_both_locks(locked):
    no_tls = {name: value for name, value in locked.env.items() if "TLS" not in name}
    no_tokens = {name: value for name, value in locked.env.items() if "TLS" in name}
    bare = Project(locked.folder)
    for env, remedy in [
        ({}, "set `tls_cert`, `tls_key` and `tokens` under [server]"),
        (no_tls, "set `tls_cert` and `tls_key` under [server]"),
        (no_tokens, "set `tokens` under [server]"),
        (locked.env | {"HEADRACE__SERVER__TLS_KEY": "authority/ca.key"}, "as the key of"),
        (locked.env | {"HEADRACE__SERVER__TOKENS": "none.toml"}, "headrace tokens add"),
    ]:
        result = bare.run("master", "--listen", "0.0.0.0:0", env=env, check=False, timeout=60)
        assert result.returncode != 0
        assert remedy in result.stderr


def test_a_web_page_reaches_no_route_on_loopback(unlocked, routes):
    rebound = f"rebound.test:{unlocked.port}"
    for headers in [
        {"Origin": "https://other.test", "Content-Type": "text/plain"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Host": rebound, "Origin": f"http://{rebound}", "Sec-Fetch-Site": "same-origin"},
        {"Host": "localhost.rebound.test"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "script"},
        {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "iframe"},
    ]:
        for method, path in routes:
            status, reply_headers, _ = ask(unlocked, method, path, headers=headers)
            assert status == 403, (method, path, headers)
            assert "Access-Control-Allow-Origin" not in reply_headers


def test_curl_the_page_itself_and_links_to_it_are_let_in(unlocked):
    send_ids(unlocked, [1])
    own = {"Origin": unlocked.url, "Sec-Fetch-Site": "same-origin"}
    assert ask(unlocked, "GET", "/v1/status", headers=own)[0] == 200
    assert ask(unlocked, "GET", "/v1/status", headers={"Host": "localhost:8000"})[0] == 200
    link = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
    assert ask(unlocked, "GET", "/", headers=link)[0] == 200
    assert ask(unlocked, "GET", "/v1/status", headers=link)[0] == 403
