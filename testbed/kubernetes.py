"""A real kube-apiserver on its own etcd, on loopback. With no controllers or nodes, no pod runs."""

import json
import secrets
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from testbed.conda import program
from testbed.process import Process, free_port

VERSION = "1.34.3"
ETCD = "etcd=3.4.16"


def kubectl_path() -> Path:
    return program("kubectl", f"kubernetes-client={VERSION}")


class Etcd(Process):
    def __init__(self, folder: Path) -> None:
        self.url, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        command = [
            str(program("etcd", ETCD)),
            f"--data-dir={folder / 'etcd'}",
            f"--listen-client-urls={self.url}",
            f"--advertise-client-urls={self.url}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
        ]
        super().__init__("etcd", command, folder / "etcd.log")

    def ready(self) -> bool:
        return "ready to serve client requests" in self.output()


class ApiServer(Process):
    def __init__(self, folder: Path, etcd: Etcd) -> None:
        self._folder = folder
        self.kubeconfig = folder / "kubeconfig"
        port, token = free_port(), secrets.token_hex(16)
        (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
        signing_key = folder / "service-accounts.key"
        subprocess.run(["openssl", "genrsa", "-out", signing_key], check=True, capture_output=True)
        server = {
            "server": f"https://127.0.0.1:{port}",
            "certificate-authority": str(folder / "apiserver.crt"),
        }
        kubeconfig = {
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "admin", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
            "current-context": "test",
        }
        self.kubeconfig.write_text(json.dumps(kubeconfig))
        command = [
            str(program("kube-apiserver", f"kubernetes-server={VERSION}")),
            f"--etcd-servers={etcd.url}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--secure-port={port}",
            f"--cert-dir={folder}",
            f"--token-auth-file={folder / 'tokens.csv'}",
            "--authorization-mode=RBAC",
            "--service-cluster-ip-range=10.0.0.0/24",
            "--service-account-issuer=https://127.0.0.1",
            f"--service-account-key-file={signing_key}",
            f"--service-account-signing-key-file={signing_key}",
            "--watch-cache=false",
        ]
        super().__init__("kube-apiserver", command, folder / "kube-apiserver.log")

    def ready(self) -> bool:
        is_listening = "Serving securely" in self.output()
        return is_listening and self.kubectl("get", "--raw", "/readyz").returncode == 0

    def kubectl(self, *arguments: str, stdin: str = "") -> "subprocess.CompletedProcess[str]":
        own = [f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self._folder}"]
        command = [str(kubectl_path()), *own, *arguments]
        return subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=120)


@contextmanager
def running_api_server(folder: Path) -> Iterator[ApiServer]:
    with ExitStack() as stack:
        etcd = Etcd(folder)
        server = ApiServer(folder, etcd)
        for process in (etcd, server):
            stack.callback(process.kill)
            process.start()
        yield server
