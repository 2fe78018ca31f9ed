"""deploy/kubernetes, installed as the manual says on a real API server, and its pods' commands."""

import http.client
import json
import re
import shutil
import ssl
import subprocess
import tomllib
import urllib.request
import uuid
from contextlib import ExitStack, closing

import pytest
import yaml
from manual import run_shell_block

import headrace
from testbed.authority import Authority
from testbed.checkout import BINARY, ROOT
from testbed.kubelet import POD_IP, container_process, stored
from testbed.kubernetes import kubectl_path, running_api_server
from testbed.minio import running_minio
from testbed.process import free_port, wait_for
from testbed.project import to_toml
from testbed.prometheus import Prometheus

DEPLOY = ROOT / "deploy"
MASTER_NAME = "headrace-master.headrace.svc"
STRICTLY = ["--validate=strict", "--warnings-as-errors"]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, kafka):
    """The API server, and the copy of deploy/kubernetes that was installed on it."""
    folder = tmp_path_factory.mktemp("cluster")
    copy = shutil.copytree(DEPLOY / "kubernetes", folder / "manifests")
    authority = Authority(folder / "authority")
    names = [f"headrace-{role}.headrace.svc" for role in ("master", "ingest", "deriver")]
    authority.issue(copy / "tls.crt", copy / "tls.key", *names)
    shutil.copy(authority.ca_file, copy / "ca.crt")
    with running_minio() as minio, running_api_server(folder) as server:
        config = tomllib.loads((copy / "headrace.toml").read_text())
        config["table"]["store"] = minio.new_store()
        config["kafka"] |= {"brokers": kafka, "topic": f"test-{uuid.uuid4().hex}"}
        (copy / "headrace.toml").write_text(to_toml(config))
        env = {**minio.env, "KUBECONFIG": str(server.kubeconfig)}
        run_shell_block("kubernetes.md", "headrace init", copy, [kubectl_path()], env)
        yield server, copy


def pod_templates(server):
    workloads = stored(server, "headrace", "deployments,statefulsets")
    return {name.removeprefix("headrace-"): w["spec"]["template"] for name, w in workloads.items()}


def test_the_manifests_pass_strict_validation_which_catches_a_slip(cluster):
    server, _ = cluster
    manifests = server.kubectl("kustomize", str(DEPLOY / "kubernetes")).stdout

    def apply(text):
        return server.kubectl("apply", *STRICTLY, "--dry-run=server", "-f", "-", stdin=text)

    accepted = apply(manifests)
    assert accepted.returncode == 0, accepted.stderr
    misspelt = manifests.replace("readinessProbe", "readynessProbe", 1)
    refused = apply(misspelt.replace("Escalation: false", "Escalation: true"))
    assert "unknown field" in refused.stderr
    assert "PodSecurity" in refused.stderr


def test_services_budgets_and_the_autoscaler_select_the_role_of_their_name(cluster):
    server, _ = cluster
    pods = pod_templates(server)
    assert pods.keys() == {"ingest", "compactor", "deriver", "master", "worker"}
    selectors = [(n, s["spec"]["selector"]) for n, s in stored(server, "headrace", "svc").items()]
    for name, budget in stored(server, "headrace", "pdb").items():
        selectors.append((name, budget["spec"]["selector"]["matchLabels"]))
    assert len(selectors) == 6
    for name, selector in selectors:
        chosen = [
            r for r, pod in pods.items() if selector.items() <= pod["metadata"]["labels"].items()
        ]
        assert chosen == [name.removeprefix("headrace-")]
    (autoscaler,) = stored(server, "headrace", "hpa").values()
    assert autoscaler["spec"]["scaleTargetRef"]["name"] == "headrace-worker"
    assert "headrace-keys" not in json.dumps(pods["master"])


def passes_probes(container, port):
    # A kubelet does not check the certificate either.
    unchecked = urllib.request.HTTPSHandler(context=ssl._create_unverified_context())
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), unchecked)
    for kind in ("startupProbe", "readinessProbe", "livenessProbe"):
        probe = container[kind]["httpGet"]
        assert probe["port"] == container["ports"][0]["name"]
        try:
            opener.open(f"{probe['scheme']}://{POD_IP}:{port}{probe['path']}", timeout=5).close()
        except OSError:
            return False
    return True


def served_features(port, row, token, ca_file):
    """Asks as a client of the Service would, which checks the certificate for the Service's name."""
    trust = ssl.create_default_context(cafile=ca_file)
    with closing(http.client.HTTPConnection(POD_IP, port, timeout=30)) as connection:
        connection.connect()
        name = "headrace-deriver.headrace.svc"
        connection.sock = trust.wrap_socket(connection.sock, server_hostname=name)
        headers = {"Authorization": f"Bearer {token}"}
        connection.request("POST", "/v1/features", json.dumps(row), headers)
        return json.load(connection.getresponse())


def register_pod(server, role, template, port):
    """Tells the API server of a running pod, as a controller and a kubelet would."""
    spec = json.loads(json.dumps(template["spec"]))
    (container,) = spec["containers"]
    container["ports"][0]["containerPort"] = port
    claims = {m["name"] for m in container["volumeMounts"]} - {v["name"] for v in spec["volumes"]}
    spec["volumes"] += [
        {"name": name, "persistentVolumeClaim": {"claimName": name}} for name in claims
    ]
    metadata = {**template["metadata"], "name": role, "namespace": "headrace"}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
    status = json.dumps({"status": {"phase": "Running", "podIP": POD_IP}})
    for result in (
        server.kubectl("create", *STRICTLY, "-f", "-", stdin=json.dumps(pod)),
        server.kubectl(
            "patch", "pod", role, "-n", "headrace", "--subresource=status", "-p", status
        ),
    ):
        assert result.returncode == 0, result.stderr


def scraper(server, copy, folder):
    text = (DEPLOY / "prometheus/kubernetes.yml").read_text()
    (scrape,) = yaml.safe_load(text.replace("/etc/prometheus/headrace", str(copy)))[
        "scrape_configs"
    ]
    scrape["kubernetes_sd_configs"][0]["kubeconfig_file"] = str(server.kubeconfig)
    return Prometheus(folder, [scrape])


def autoscalers_query(server):
    """What prometheus-adapter asks Prometheus on behalf of the autoscaler."""
    (autoscaler,) = stored(server, "headrace", "hpa").values()
    name = autoscaler["spec"]["metrics"][0]["external"]["metric"]["name"]
    (rule,) = yaml.safe_load((DEPLOY / "prometheus/adapter.yml").read_text())["externalRules"]
    assert rule["seriesQuery"].startswith(name + "{")
    query = rule["metricsQuery"].replace("<<.Series>>", name)
    return query.replace("<<.LabelMatchers>>", 'namespace="headrace"')


def test_the_pods_commands_carry_rows_feed_the_autoscaler_and_drain(cluster, tmp_path, monkeypatch):
    server, copy = cluster
    pods, sources = pod_templates(server), stored(server, "headrace", "secrets,configmaps")
    ports = {role: free_port() for role in pods}
    with ExitStack() as stack:
        processes = {}
        for role, template in pods.items():
            here = f"{POD_IP}:{ports[role]}"
            addresses = {"0.0.0.0:7400": here, f"{POD_IP}:7400": here}
            addresses["headrace-master:7400"] = f"{POD_IP}:{ports['master']}"
            processes[role] = container_process(
                template["spec"], sources, tmp_path / role, addresses
            )
            stack.callback(processes[role].kill)
            processes[role].spawn()
            register_pod(server, role, template, ports[role])
        prometheus = scraper(server, copy, tmp_path / "prometheus")
        stack.callback(prometheus.kill)
        prometheus.start()

        def all_ready():
            for process in processes.values():
                process.check_running()
            return all(passes_probes(pods[r]["spec"]["containers"][0], ports[r]) for r in pods)

        wait_for(all_ready, "the probes to pass")

        def client(role):
            return {"token": (copy / f"{role}.token").read_text(), "ca_file": copy / "ca.crt"}

        monkeypatch.setenv("HEADRACE_TLS_NAME", MASTER_NAME)
        with headrace.Producer(
            f"https://{POD_IP}:{ports['ingest']}", **client("produce")
        ) as producer:
            producer.send(
                [{"ts": 1_700_000_000 + n, "user_id": 7, "item_id": n, "price": n} for n in (1, 2)]
            )
        job = {"name": "ctr", "batch_size": 2, "follow": True, "dense": [{"columns": ["price"]}]}
        job["passthrough"] = ["seen.item_id"]
        with headrace.Loader(
            f"https://{POD_IP}:{ports['master']}", job, **client("train")
        ) as loader:
            batch = next(loader)
        assert batch.dense.tolist() == [[1], [2]]
        assert batch.passthrough["seen.item_id"].to_pylist() == [[], [1]]
        served = served_features(ports["deriver"], {"user_id": 7}, **client("train"))
        assert served["rows"] == [{"seen.item_id": [1, 2]}]

        wait_for(lambda: len(prometheus.query("up == 1")) == 5, "Prometheus to find every pod")
        ((_, wanted),) = prometheus.query(autoscalers_query(server))
        assert wanted >= 1

        for role, process in processes.items():
            assert process.stop(pods[role]["spec"]["terminationGracePeriodSeconds"]) == 0, role


def test_the_image_has_the_toolchain_version_and_libraries_that_the_binary_needs():
    dockerfile = (DEPLOY / "Dockerfile").read_text()
    package = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["package"]
    assert f"FROM rust:{package['rust-version']}-" in dockerfile
    (image,) = yaml.safe_load((DEPLOY / "kubernetes/kustomization.yaml").read_text())["images"]
    assert image["newTag"] == package["version"]

    # The image's RocksDB is linked in, and every Debian image has the C runtime.
    present = {"librocksdb", "libc", "libm", "libgcc_s", "ld-linux-x86-64", "ld-linux-aarch64"}
    debian = {
        "libssl": "libssl3",
        "libcrypto": "libssl3",
        "libz": "zlib1g",
        "libstdc++": "libstdc++6",
    }
    dynamic = subprocess.run(["readelf", "--dynamic", BINARY], capture_output=True, text=True)
    needed = set(re.findall(r"NEEDED.*\[(.+?)\.so", dynamic.stdout))
    assert "libc" in needed
    assert {debian[name] for name in needed - present} <= set(dockerfile.split("FROM")[-1].split())
