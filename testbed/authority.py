"""A private certificate authority, for services that tests run with TLS."""

import ipaddress
import subprocess
from pathlib import Path


class Authority:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.ca_file = folder / "ca.pem"
        self._key = folder / "ca.key"
        _request(self.ca_file, self._key, "-subj", "/CN=Test authority")

    def issue(self, cert: Path, key: Path, *hosts: str) -> None:
        """Writes a certificate for these names and addresses, and its key."""
        names = ",".join(map(_alternative_name, hosts))
        _request(
            cert,
            key,
            *("-subj", "/CN=headrace", "-CA", self.ca_file, "-CAkey", self._key),
            *("-addext", f"subjectAltName={names}", "-addext", "basicConstraints=CA:FALSE"),
        )


def _request(cert: Path, key: Path, *options: str | Path) -> None:
    new_key = [
        "-newkey",
        "ec",
        "-pkeyopt",
        "ec_paramgen_curve:P-256",
        "-nodes",
        "-keyout",
        str(key),
    ]
    usage = "digitalSignature" if "-CA" in options else "keyCertSign"
    command = ["openssl", "req", "-x509", *new_key, "-addext", f"keyUsage={usage}"]
    subprocess.run([*command, "-out", cert, *options], check=True, capture_output=True)


def _alternative_name(host: str) -> str:
    try:
        return f"IP:{ipaddress.ip_address(host)}"
    except ValueError:
        return f"DNS:{host}"
