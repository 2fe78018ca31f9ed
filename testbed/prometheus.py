"""A real Prometheus that scrapes roles and evaluates the rules in deploy/."""

import json
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from testbed.checkout import ROOT
from testbed.conda import program
from testbed.process import Process, free_port

# Debian's build, which gives us promtool, lacks Kubernetes discovery.
PACKAGE = "prometheus=2.34.0"
RULES = ROOT / "deploy" / "prometheus" / "alerts.yml"

_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Prometheus(Process):
    """Scrapes every 250 ms, as `scrape_configs` in Prometheus's own format say."""

    def __init__(self, folder: Path, scrape_configs: Sequence[Mapping[str, Any]]) -> None:
        address = f"127.0.0.1:{free_port()}"
        self.url = f"http://{address}"
        folder.mkdir(parents=True, exist_ok=True)
        config = {
            "global": {"scrape_interval": "250ms", "evaluation_interval": "1s"},
            "rule_files": [str(RULES)],
            "scrape_configs": scrape_configs,
        }
        (folder / "prometheus.yml").write_text(json.dumps(config))
        command = [
            str(program("prometheus", PACKAGE)),
            f"--config.file={folder / 'prometheus.yml'}",
            f"--storage.tsdb.path={folder / 'data'}",
            f"--web.listen-address={address}",
        ]
        super().__init__("prometheus", command, folder / "prometheus.log")

    def ready(self) -> bool:
        try:
            _direct.open(f"{self.url}/-/ready", timeout=2).close()
        except OSError:
            return False
        return True

    def api(self, path: str, **params: str) -> Any:
        url = f"{self.url}/api/v1/{path}?{urllib.parse.urlencode(params)}"
        try:
            with _direct.open(url, timeout=30) as response:
                return json.load(response)["data"]
        except urllib.error.HTTPError as error:
            raise RuntimeError(f"Prometheus refused {params}: {error.read().decode()}") from None

    def query(self, expression: str) -> list[tuple[dict[str, str], float]]:
        """Each series' labels and its value now."""
        found = self.api("query", query=expression)["result"]
        return [(series["metric"], float(series["value"][1])) for series in found]
