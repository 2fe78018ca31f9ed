"""A real Ray cluster on this machine, which contacts nothing beyond loopback."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

LOOPBACK = "127.0.0.1"
# A lost node is noticed in about 5 seconds, and not in Ray's usual 20.
QUICK_HEALTH_CHECKS = {"health_check_initial_delay_ms": 1000, "health_check_period_ms": 1000}


def local_environment(home: Path) -> dict[str, str]:
    """Variables that keep Ray on loopback, and its files in `home`. Set them before importing it."""
    # Without this file Ray asks cloud metadata addresses where it is, even with usage stats off.
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    return {
        "HOME": str(home),
        "RAY_TMPDIR": str(home),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "GLOO_SOCKET_IFNAME": "lo",
    }


@contextmanager
def running_cluster(head_cpus: int) -> Iterator[Any]:
    """Ray's `Cluster`, with a head node. Within the block, `ray.init()` joins it, in children too."""
    # Ray's sockets lie in this folder, so its path must be short.
    with (
        tempfile.TemporaryDirectory(prefix="ray-", dir="/tmp", ignore_cleanup_errors=True) as home,
        mock.patch.dict(os.environ, local_environment(Path(home))),
    ):
        os.environ["RAY_enable_worker_prestart"] = "0"  # noqa: SIM112
        # At Ray's usual low priority, its workers get almost no CPU beside other tests.
        os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112
        import ray.cluster_utils

        cluster = ray.cluster_utils.Cluster()
        try:
            cluster.add_node(
                num_cpus=head_cpus,
                node_ip_address=LOOPBACK,
                include_dashboard=False,
                _system_config=QUICK_HEALTH_CHECKS,
            )
            os.environ["RAY_ADDRESS"] = cluster.address
            yield cluster
        finally:
            ray.shutdown()
            cluster.shutdown()
