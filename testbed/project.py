"""A Headrace project folder, and the real `headrace` processes that run in it."""

import json
import os
import ssl
import subprocess
import urllib.request
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from testbed.authority import Authority
from testbed.checkout import BINARY
from testbed.process import Process, free_port, wait_for

TOKEN_ROLES = ("produce", "train", "worker", "observe", "admin")


def to_toml(sections: Mapping[str, Any]) -> str:
    """Writes a config or a job, given as dicts, lists and plain values, as TOML."""

    def value(item: Any) -> str:
        if isinstance(item, Mapping):
            return "{ " + ", ".join(pairs(item)) + " }"
        if isinstance(item, list | tuple):
            return "[" + ", ".join(map(value, item)) + "]"
        return json.dumps(item, ensure_ascii=False)

    def pairs(table: Mapping[str, Any]) -> list[str]:
        return [f"{value(key)} = {value(item)}" for key, item in table.items()]

    lines = pairs({key: item for key, item in sections.items() if not isinstance(item, Mapping)})
    for key, item in sections.items():
        if isinstance(item, Mapping):
            lines += ["", f"[{key}]", *pairs(item)]
    return "\n".join(lines).lstrip() + "\n"


@dataclass(frozen=True)
class Locks:
    """What a project's roles ask of their clients."""

    tokens: Mapping[str, str]
    """One for each role, by the role's name."""
    authority: Authority | None

    def environment(self, role: str) -> dict[str, str]:
        """The variables of a client with that role."""
        ca_file = str(self.authority.ca_file) if self.authority else ""
        return {"HEADRACE_TOKEN": self.tokens[role], "HEADRACE_CA_FILE": ca_file}


class Role(Process):
    """`headrace serve` or a single role. It keeps its port across restarts."""

    def __init__(
        self,
        name: str,
        command: list[str | Path],
        folder: Path,
        port: int,
        env: Mapping[str, str] | None,
        locks: Locks | None = None,
    ) -> None:
        self.port = port
        self._locks = locks
        # Every request goes to loopback, whatever proxy the environment names.
        handlers: list[urllib.request.BaseHandler] = [urllib.request.ProxyHandler({})]
        if locks and locks.authority:
            trust = ssl.create_default_context(cafile=locks.authority.ca_file)
            handlers.append(urllib.request.HTTPSHandler(context=trust))
        self.url = f"{'https' if locks and locks.authority else 'http'}://127.0.0.1:{port}"
        self.opener = urllib.request.build_opener(*handlers)
        listen = ["--listen", f"127.0.0.1:{port}"]
        super().__init__(name, [*command, *listen], folder / f"{name}.log", cwd=folder, env=env)

    def get(self, path: str, timeout: float = 10) -> str:
        request = urllib.request.Request(self.url + path, headers=self._token_for("observe"))
        with self.opener.open(request, timeout=timeout) as response:
            body: bytes = response.read()
        return body.decode()

    def post(self, path: str, body: bytes | str, headers: Mapping[str, str] | None = None) -> Any:
        """Returns the reply's JSON, or raises urllib's HTTPError."""
        data = body.encode() if isinstance(body, str) else body
        request = urllib.request.Request(
            self.url + path, data, {**self._token_for("produce"), **(headers or {})}
        )
        with self.opener.open(request, timeout=60) as response:
            return json.load(response)

    def ready(self) -> bool:
        try:
            self.get("/healthz", timeout=2)
        except OSError:
            return False
        return True

    def status(self) -> Any:
        return json.loads(self.get("/v1/status"))

    def metric(self, name: str) -> float:
        """A Prometheus metric, summed over its labels."""
        samples = [
            float(line.rpartition(" ")[2])
            for line in self.get("/metrics").splitlines()
            if line.startswith((f"{name} ", f"{name}{{"))
        ]
        if not samples:
            raise KeyError(f"{self.name} has no metric {name}")
        return sum(samples)

    def rows(self) -> int:
        return int(self.status()["table"]["rows"])

    def wait_for_rows(self, rows: int, timeout: float = 60) -> None:
        """Waits until the table has that many rows. More is an error."""

        def arrived() -> bool:
            self.check_running()
            return self.rows() >= rows

        try:
            wait_for(arrived, f"{rows} rows", timeout)
        except TimeoutError as error:
            raise TimeoutError(f"{error}; the table has {self.rows()}") from None
        if (found := self.rows()) != rows:
            raise RuntimeError(f"expected {rows} rows, but the table has {found}")

    def _token_for(self, role: str) -> dict[str, str]:
        return {"Authorization": f"Bearer {self._locks.tokens[role]}"} if self._locks else {}


class Project:
    """A folder with a `headrace.toml`. Leaving the `with` block kills the roles started in it."""

    def __init__(
        self, folder: Path, config: str | Mapping[str, Any] | None = None, binary: Path = BINARY
    ) -> None:
        self.folder = folder
        self.config = folder / "headrace.toml"
        self.roles: list[Role] = []
        self.env: dict[str, str] = {}
        """Variables for every command and role that is started from now on."""
        self.locks: Locks | None = None
        self._binary = binary
        self._started: Counter[str] = Counter()
        folder.mkdir(parents=True, exist_ok=True)
        if config is not None:
            self.write("headrace.toml", config)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        for role in self.roles:
            role.kill()

    def write(self, name: str, content: str | bytes | Mapping[str, Any]) -> Path:
        """Writes a file into the folder; a dict becomes TOML."""
        if isinstance(content, Mapping):
            content = to_toml(content)
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def lock(self, *hosts: str, tls: bool = True) -> Locks:
        """Makes later roles ask for tokens and, with `tls`, serve as 127.0.0.1 and `hosts`."""
        self.env["HEADRACE__SERVER__TOKENS"] = "tokens.toml"
        tokens = {
            role: self.run("tokens", "add", f"test-{role}", "--role", role).stdout.strip()
            for role in TOKEN_ROLES
        }
        authority = Authority(self.folder / "authority") if tls else None
        if authority:
            authority.issue(self.folder / "tls.crt", self.folder / "tls.key", "127.0.0.1", *hosts)
            self.env["HEADRACE__SERVER__TLS_CERT"] = "tls.crt"
            self.env["HEADRACE__SERVER__TLS_KEY"] = "tls.key"
        self.locks = Locks(tokens, authority)
        return self.locks

    def run(
        self,
        *arguments: str | Path,
        check: bool = True,
        stdin: str = "",
        timeout: float = 300,
        env: Mapping[str, str] | None = None,
    ) -> "subprocess.CompletedProcess[str]":
        """Runs `headrace ARGUMENTS` in the folder. With `check`, a failure raises with its output."""
        result = subprocess.run(
            [self._binary, *arguments],
            cwd=self.folder,
            env={**os.environ, **self.env, **(env or {})},
            input=stdin,
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        if check and result.returncode != 0:
            command = " ".join(map(str, arguments))
            raise RuntimeError(
                f"headrace {command} exited with {result.returncode}:\n{result.stdout}{result.stderr}"
            )
        return result

    def start(
        self,
        role: str,
        *arguments: str | Path,
        port: int | None = None,
        env: Mapping[str, str] | None = None,
        wait: bool = True,
    ) -> Role:
        """Starts `serve`, `ingest`, `compact`, `master` or `worker` on a free port."""
        self._started[role] += 1
        name = f"{role}-{self._started[role]}"
        command = [self._binary, role, *arguments]
        own_token = self.locks.environment("worker") if self.locks and role == "worker" else {}
        env = {**self.env, **own_token, **(env or {})}
        process = Role(name, command, self.folder, port or free_port(), env, self.locks)
        self.roles.append(process)
        process.spawn()
        if wait:
            process.wait_until_ready()
        return process

    def serve(self) -> Role:
        return self.start("serve")

    def start_readers(self, workers: int = 2) -> Role:
        """Starts a master and its workers, and returns the master."""
        master = self.start("master")
        for _ in range(workers):
            self.start("worker", "--master", master.url)
        return master
