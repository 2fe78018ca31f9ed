"""OAUTHBEARER with OIDC: a real broker checks tokens that a loopback endpoint signs."""

import base64
import json
import ssl
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

import pytest
from kafka_projects import config
from table_contents import send_ids, wait_for_ids

from testbed.authority import Authority
from testbed.kafka import running_broker
from testbed.process import free_port, wait_for

TOKEN_SECONDS = 5
SECURITY = "org.apache.kafka.common.security.oauthbearer"


def openssl(*arguments, stdin=None):
    command = ["openssl", *arguments]
    return subprocess.run(command, input=stdin, capture_output=True, check=True).stdout


def base64url(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


class TokenRoute(BaseHTTPRequestHandler):
    def do_POST(self):
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        login = base64.b64encode(f"headrace:{self.server.secret}".encode()).decode()
        is_known = self.headers["Authorization"] == f"Basic {login}"
        is_known &= form == {"grant_type": ["client_credentials"], "scope": ["kafka"]}
        reply = {"access_token": self.server.sign()} if is_known else {"error": "invalid_client"}
        body = json.dumps(reply).encode()
        self.send_response(200 if is_known else 401)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Issuer(ThreadingHTTPServer):
    """Gives tokens over HTTPS for client credentials. `key_set` holds its public key."""

    request_queue_size = 64

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), TokenRoute)
        self.secret, self.tokens = "hunter2", []
        self.key, self.key_set = folder / "signing.key", folder / "keys.json"
        openssl("genrsa", "-out", self.key, "2048")
        modulus = openssl("rsa", "-in", self.key, "-noout", "-modulus").decode().split("=")[1]
        public = {"kty": "RSA", "kid": "1", "n": base64url(bytes.fromhex(modulus)), "e": "AQAB"}
        self.key_set.write_text(json.dumps({"keys": [public]}))

        self.authority, tls = Authority(folder), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.authority.issue(folder / "tls.crt", folder / "tls.key", "127.0.0.1")
        tls.load_cert_chain(folder / "tls.crt", folder / "tls.key")
        self.socket = tls.wrap_socket(self.socket, server_side=True)

    def sign(self):
        now = int(time.time())
        claims = {"sub": "headrace", "aud": "kafka", "iat": now, "exp": now + TOKEN_SECONDS}
        parts = {"alg": "RS256", "kid": "1"}, claims
        signed = ".".join(base64url(json.dumps(part).encode()) for part in parts)
        signature = openssl("dgst", "-sha256", "-sign", self.key, stdin=signed.encode())
        self.tokens.append((now, f"{signed}.{base64url(signature)}"))
        return self.tokens[-1][1]


@pytest.fixture
def issuer(tmp_path):
    with Issuer(tmp_path) as server:
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


@pytest.fixture
def broker_address(issuer):
    """Of the listener that demands a token, and ends each session when its token expires."""
    address, peers, controller = (f"127.0.0.1:{free_port()}" for _ in range(3))
    listener, key_set = "listener.name.tokens.oauthbearer", issuer.key_set.as_uri()
    settings = {
        "listeners": f"TOKENS://{address},PLAINTEXT://{peers},CONTROLLER://{controller}",
        "advertised.listeners": f"TOKENS://{address},PLAINTEXT://{peers}",
        "controller.quorum.voters": f"1@{controller}",
        "listener.security.protocol.map": (
            "TOKENS:SASL_PLAINTEXT,PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT"
        ),
        "sasl.enabled.mechanisms": "OAUTHBEARER",
        "sasl.oauthbearer.jwks.endpoint.url": key_set,
        "sasl.oauthbearer.expected.audience": "kafka",
        "connections.max.reauth.ms": "3600000",
        f"{listener}.sasl.jaas.config": f"{SECURITY}.OAuthBearerLoginModule required;",
        f"{listener}.sasl.server.callback.handler.class": (
            f"{SECURITY}.OAuthBearerValidatorCallbackHandler"
        ),
    }
    with running_broker(settings, [f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={key_set}"]):
        yield address


def test_every_client_logs_in_with_a_token_and_renews_it(make_project, issuer, broker_address):
    def project_with(secret):
        options = {
            "security.protocol": "SASL_PLAINTEXT",
            "sasl.mechanism": "OAUTHBEARER",
            "sasl.oauthbearer.method": "oidc",
            "sasl.oauthbearer.token.endpoint.url": f"https://127.0.0.1:{issuer.server_port}/token",
            "sasl.oauthbearer.client.id": "headrace",
            "sasl.oauthbearer.client.secret": secret,
            "sasl.oauthbearer.scope": "kafka",
            "https.ca.location": str(issuer.authority.ca_file),
        }
        project = make_project(
            config({"brokers": broker_address, "topic": "t", "options": options})
        )
        project.env["no_proxy"] = "127.0.0.1"
        return project

    project, refused = project_with("hunter2"), project_with("hunter3").start("compact")
    node, compactor = project.start("ingest"), project.start("compact")
    send_ids(node, [0])
    assert wait_for_ids(project, 1) == [0]
    assert "created the Kafka topic" in node.output()

    all_expired = time.time() + TOKEN_SECONDS
    wait_for(lambda: issuer.tokens[-1][0] > all_expired, "the tokens to be renewed")
    send_ids(node, [1])
    assert wait_for_ids(project, 2) == [0, 1]

    wait_for(lambda: "invalid_client" in refused.output(), "the issuer's refusal in the log")
    logs = node.output() + compactor.output() + refused.output()
    assert "hunter" not in logs and not any(token in logs for _, token in issuer.tokens)
