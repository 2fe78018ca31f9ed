"""Reads a master's `/v1/status`, with the credentials that a Loader would use."""

from __future__ import annotations

import http.client
import json
import os
import re
import socket
import ssl
from contextlib import closing
from typing import Any
from urllib.parse import urlsplit

from headrace.errors import InvalidError

_PATIENCE_SECONDS = 5


class StatusReader:
    def __init__(self, master: str, token: str | None, ca_file: str | None) -> None:
        if "@" in master:
            raise InvalidError("an address cannot hold a user or a password; pass `token`")
        if token and not re.fullmatch(r"[!-~]+", token):
            raise InvalidError(
                "the token holds a space or a character outside ASCII; copy it again"
            )
        try:
            url = urlsplit(master if "://" in master else f"http://{master}")
            self._host, self._port = url.hostname or "", url.port
            if url.scheme not in ("http", "https") or not self._host:
                raise ValueError
        except ValueError:
            raise InvalidError(
                f"{master!r} is not a master's address; write it like http://127.0.0.1:7400"
            ) from None
        try:
            is_secure = url.scheme == "https"
            self._tls = ssl.create_default_context(cafile=ca_file or None) if is_secure else None
        except OSError as error:
            raise InvalidError(f"cannot use {ca_file} as the CA file: {error}") from None
        self._master = master
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}

    def read(self) -> dict[str, Any]:
        """Raises `InvalidError` where asking again cannot help, and otherwise `OSError`."""
        try:
            code, body = self._get("/v1/status")
        except ssl.SSLCertVerificationError as error:
            raise InvalidError(
                f"{self._master}: {error.verify_message}; give `ca_file` the authority that signed "
                "the master's certificate, and use a name that the certificate bears"
            ) from None
        except http.client.HTTPException as error:
            raise OSError(f"no HTTP answer: {error!r}") from None
        if code in (401, 403):
            raise InvalidError(f"{self._master} refuses to give its status: {body}")
        if code == 404:
            raise InvalidError(
                f"{self._master} is not a master; give the address of `headrace serve` or "
                "`headrace master`"
            )
        if code != 200:
            raise OSError(f"HTTP {code}: {body}")
        try:
            status: dict[str, Any] = json.loads(body)
        except ValueError:
            raise OSError("the answer is not JSON") from None
        return status

    def _get(self, path: str) -> tuple[int, str]:
        port = self._port or (443 if self._tls else 80)
        with closing(http.client.HTTPConnection(self._host, port)) as connection:
            connection.sock = socket.create_connection((self._host, port), _PATIENCE_SECONDS)
            if self._tls:
                name = os.environ.get("HEADRACE_TLS_NAME") or self._host
                connection.sock = self._tls.wrap_socket(connection.sock, server_hostname=name)
            connection.request("GET", path, headers=self._headers)
            response = connection.getresponse()
            return response.status, response.read().decode(errors="replace")
