"""A real Vault on loopback, in development mode: unsealed, and with its data in memory."""

import json
import secrets
import ssl
import urllib.request
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from testbed import conda
from testbed.process import Process, free_port

PACKAGE = "vault=1.21.4"


class Vault(Process):
    def __init__(self, folder: Path) -> None:
        listen = f"127.0.0.1:{free_port()}"
        self.address = f"https://{listen}"
        self.ca_file = folder / "vault-ca.pem"
        self._root_token = secrets.token_hex(16)
        command: list[str | Path] = [
            conda.program("vault", PACKAGE),
            *("server", "-dev-tls", "-dev-no-store-token"),
            f"-dev-tls-cert-dir={folder}",
            f"-dev-listen-address={listen}",
            f"-dev-root-token-id={self._root_token}",
        ]
        # Without a bus address, one of Vault's libraries starts a D-Bus daemon and leaves it behind.
        quiet = {
            "HOME": str(folder),
            "CHECKPOINT_DISABLE": "1",
            "DBUS_SESSION_BUS_ADDRESS": "/dev/null",
        }
        super().__init__("vault", command, folder / "vault.log", env=quiet)

    def ready(self) -> bool:
        return "Development mode should NOT be used" in self.output()

    def call(self, path: str, body: Mapping[str, Any] | None = None) -> Any:
        """POSTs to the API as root."""
        trust = ssl.create_default_context(cafile=self.ca_file)
        opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=trust)
        )
        request = urllib.request.Request(
            f"{self.address}/v1/{path}",
            json.dumps(body or {}).encode(),
            {"X-Vault-Token": self._root_token},
        )
        with opener.open(request, timeout=60) as response:
            return json.loads(response.read() or "null")

    def environment(self, *paths: str) -> dict[str, str]:
        """The variables of a client whose token may update only these paths."""
        policy = f"policy-{secrets.token_hex(4)}"
        rules = "".join(f'path "{path}" {{ capabilities = ["update"] }}\n' for path in paths)
        self.call(f"sys/policies/acl/{policy}", {"policy": rules})
        token = self.call("auth/token/create", {"policies": [policy]})["auth"]["client_token"]
        return {"VAULT_ADDR": self.address, "VAULT_CACERT": str(self.ca_file), "VAULT_TOKEN": token}


@contextmanager
def running_vault(folder: Path) -> Iterator[Vault]:
    """With a transit engine at `transit`."""
    vault = Vault(folder)
    try:
        vault.start()
        vault.call("sys/mounts/transit", {"type": "transit"})
        yield vault
    finally:
        vault.kill()
