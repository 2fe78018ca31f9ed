"""Runs a pod's container as a local process, as a kubelet would but for paths and addresses."""

import base64
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from testbed.checkout import BINARY
from testbed.kubernetes import ApiServer
from testbed.process import Process

POD_IP = "127.0.0.1"


def stored(server: ApiServer, namespace: str, kinds: str) -> dict[str, Any]:
    """The objects of these kinds, by name."""
    listing = server.kubectl("get", kinds, "--namespace", namespace, "--output", "json")
    listing.check_returncode()
    return {item["metadata"]["name"]: item for item in json.loads(listing.stdout)["items"]}


def contents(source: Mapping[str, Any]) -> dict[str, str]:
    """A Secret's or a ConfigMap's files."""
    if source["kind"] == "ConfigMap":
        return dict(source["data"])
    return {name: base64.b64decode(data).decode() for name, data in source["data"].items()}


def container_process(
    pod: Mapping[str, Any], sources: Mapping[str, Any], root: Path, addresses: Mapping[str, str]
) -> Process:
    """`pod` is a pod's spec, and `sources` the Secrets and ConfigMaps by name.

    Volumes go under `root`. Text that is a key of `addresses` is replaced by its value.
    """
    (container,) = pod["containers"]
    volumes = {volume["name"]: volume for volume in pod["volumes"]}
    for mount in container["volumeMounts"]:
        _mount(volumes.get(mount["name"], {}), sources, Path(f"{root}{mount['mountPath']}"))
    mount_paths = "|".join(mount["mountPath"] for mount in container["volumeMounts"])

    def local(text: str) -> str:
        for in_cluster, here in addresses.items():
            text = text.replace(in_cluster, here)
        return re.sub(mount_paths, lambda path: f"{root}{path[0]}", text)

    env: dict[str, str] = {}
    for whole in container["envFrom"]:
        env |= contents(sources[whole["secretRef"]["name"]])
    for variable in container["env"]:
        env[variable["name"]] = local(_value(variable, container, sources))
    arguments = [
        local(re.sub(r"\$\((\w+)\)", lambda name: env[name[1]], word)) for word in container["args"]
    ]
    workdir = root / "var/lib/headrace"
    workdir.mkdir(parents=True, exist_ok=True)
    return Process(root.name, [BINARY, *arguments], root / "log", cwd=workdir, env=env)


def _mount(volume: Mapping[str, Any], sources: Mapping[str, Any], folder: Path) -> None:
    folder.mkdir(parents=True)
    if source := volume.get("secret") or volume.get("configMap"):
        (folder / "..data").mkdir()
        for name, text in contents(sources[source.get("secretName") or source["name"]]).items():
            (folder / "..data" / name).write_text(text)
            (folder / "..data" / name).chmod(source["defaultMode"])
            (folder / name).symlink_to(Path("..data") / name)


def _value(
    variable: Mapping[str, Any], container: Mapping[str, Any], sources: Mapping[str, Any]
) -> str:
    match variable:
        case {"value": str(value)}:
            return value
        case {"valueFrom": {"secretKeyRef": {"name": name, "key": key}}}:
            return contents(sources[name])[key]
        case {"valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}:
            return POD_IP
        case {"valueFrom": {"resourceFieldRef": {"resource": "requests.cpu"}}}:
            return str(container["resources"]["requests"]["cpu"])
    raise ValueError(f"cannot stand in for the kubelet on {variable}")
