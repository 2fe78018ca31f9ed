"""Hosts in network namespaces of their own, joined by a switch whose links can be cut.

It all lies inside a user namespace: it needs no privilege, and the machine's own network is neither
changed nor reachable from it.
"""

import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from testbed.process import Process


class _Namespace(Process):
    """A process that does nothing but keep its namespaces alive."""

    def __init__(self, name: str, unshare: Sequence[str], folder: Path) -> None:
        command = [*unshare, "sh", "-c", "echo entered && exec sleep infinity"]
        super().__init__(name, command, folder / f"namespace-{name}.log")

    def ready(self) -> bool:
        return "entered" in self.output()

    @property
    def enter(self) -> list[str]:
        """Put in front of a command, this runs it here."""
        return ["nsenter", f"--target={self.pid}", "--user", "--net", "--preserve-credentials"]

    def ip(self, *commands: str) -> None:
        command = [*self.enter, "ip", "-batch", "-"]
        subprocess.run(command, input="\n".join(commands) + "\n", text=True, check=True)


class Network:
    """Each named host gets an address. Leaving the `with` block takes the network down."""

    def __init__(self, folder: Path, hosts: Sequence[str]) -> None:
        self.addresses = {host: f"192.0.2.{number}" for number, host in enumerate(hosts, 1)}
        self._folder = folder
        self._switch = _Namespace("switch", ["unshare", "--map-root-user", "--net"], folder)
        self._hosts: dict[str, _Namespace] = {}

    def __enter__(self) -> Self:
        try:
            self._switch.start()
            self._switch.ip("link add name switch type bridge", "link set dev switch up")
            for host in self.addresses:
                self._plug_in(host)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_error: object) -> None:
        for namespace in [*self._hosts.values(), self._switch]:
            namespace.kill()

    def on(self, host: str) -> list[str]:
        """Put in front of a command, this runs it on `host`."""
        return self._hosts[host].enter

    def cut(self, host: str) -> None:
        """The host's packets vanish. Neither end is told."""
        self._switch.ip(f"link set dev to-{host} nomaster")

    def mend(self, host: str) -> None:
        self._switch.ip(f"link set dev to-{host} master switch")

    def _plug_in(self, host: str) -> None:
        unshare = [*self._switch.enter, "unshare", "--net"]
        namespace = self._hosts[host] = _Namespace(host, unshare, self._folder)
        namespace.start()
        self._switch.ip(
            f"link add name to-{host} type veth peer name eth0 netns {namespace.pid}",
            f"link set dev to-{host} master switch up",
        )
        namespace.ip(f"address add {self.addresses[host]}/24 dev eth0", "link set dev eth0 up")
