"""The kubernetes provider against a real API server with no node, so its pods stay pending."""

import base64
import contextlib
import json
import select
import socket
import socketserver
import subprocess
import threading
from pathlib import Path

import pytest
from conftest import ROOT, until
from kubernetes import Kubernetes


class Tunnel(socketserver.StreamRequestHandler):
    def handle(self):
        target = self.rfile.readline().split()[1].decode()
        while self.rfile.readline().strip():
            pass
        self.server.targets.append(target)
        with contextlib.suppress(OSError), socket.create_connection(self.server.api_server) as upstream:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {self.connection: upstream, upstream: self.connection}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(1 << 16):
                other[ready].sendall(data)


@pytest.fixture
def kubernetes(cluster):
    kubernetes = Kubernetes(cluster)
    cluster.kill("kube-scheduler")
    cluster.env = {name: value for name, value in cluster.env.items() if not name.lower().endswith("_proxy")}
    cluster.env["KUBECONFIG"] = str(kubernetes.admin)
    return kubernetes


@pytest.fixture
def proxy(kubernetes):
    with socketserver.ThreadingTCPServer(("127.0.0.2", 0), Tunnel) as server:
        server.daemon_threads, server.targets, server.api_server = True, [], ("127.0.0.1", kubernetes.port)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def pods_of(cluster, kubernetes, name, **fields):
    """Starts the scheduler with only this pool, and waits for its pod."""
    pool = {"name": name, "provider": "kubernetes", "image": "none", "min_executors": 1, "max_executors": 1}
    (cluster.folder / "config.json").write_text(json.dumps({"pool": [pool | fields]}))
    cluster.start_scheduler("--config=config.json")

    def pods():
        assert not cluster.json("pools")[0]["error"]
        return [pod for pod in kubernetes.pods() if pod["metadata"]["labels"]["gangway/executor"].startswith(name)]

    return until("it has a pod", pods)


def test_a_proxy_is_used_or_passed_by_as_kubectl_would(cluster, kubernetes, proxy):
    address, server = "{}:{}".format(*proxy.server_address), f"127.0.0.1:{kubernetes.port}"
    for name, url, exempt, is_used in [
        ("used", f"http://{address}", "other.example,127.0.0.2", True),
        ("bare", address, "", True),
        ("host", f"http://{address}", ",other.example, 127.0.0.1,", False),
        ("port", f"http://{address}", server, False),
        ("range", f"http://{address}", "127.0.0.0/31", False),
        ("named", "", "*", True),
    ]:
        cluster.kill("scheduler")
        proxy.targets.clear()
        if name == "named":
            config = json.loads(kubernetes.admin.read_text())
            named = config["clusters"][0]["cluster"]
            ca = base64.b64encode(Path(named.pop("certificate-authority")).read_bytes()).decode()
            named |= {"proxy-url": f"http://{address}", "certificate-authority-data": ca}
            cluster.env["KUBECONFIG"] = str(cluster.folder / "proxied.kubeconfig")
            (cluster.folder / "proxied.kubeconfig").write_text(json.dumps(config))
        cluster.env |= {"https_proxy": url, "no_proxy": exempt}
        pods_of(cluster, kubernetes, name)
        assert set(proxy.targets) == ({server} if is_used else set()), name


def test_overrides_of_volumes_and_every_pool_name_make_valid_pods(cluster, kubernetes):
    volumes = [{"name": "work", "hostPath": {"path": "/scratch"}}, {"name": "access", "secret": {"defaultMode": 256}}]
    [pod] = pods_of(cluster, kubernetes, "nvme", pod_overrides={"spec": {"volumes": volumes}})
    found = {volume.pop("name"): volume for volume in pod["spec"]["volumes"]}
    assert list(found["work"]) == ["hostPath"]
    assert found["access"]["secret"]["defaultMode"] == 256 and found["access"]["secret"]["secretName"]

    for name in ["spot-", "9" + "-" * 29]:
        pods_of(cluster, kubernetes, name)
    chart = [ROOT / "deploy/helm/gangway", "--set=image=none,pools[0].name=spot-,pools[0].max_executors=1"]
    subprocess.run(["helm", f"--kubeconfig={kubernetes.admin}", "install", "gw", *chart], check=True)
    config = json.loads(kubernetes.get("configmap", "gw")["data"]["config.json"])
    assert kubernetes.get("secret", config["pool"][0]["secret"])


def test_pods_past_the_first_page_are_found(cluster, kubernetes):
    [pod] = pods_of(cluster, kubernetes, "p")
    name, labels = pod["metadata"]["name"], pod["metadata"]["labels"]

    def stray(executor):
        metadata = {
            "name": name.replace(labels["gangway/executor"], executor),
            "labels": labels | {"gangway/executor": executor},
        }
        spec = {"containers": [{"name": "x", "image": "none"}]}
        return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}

    # They sort before the pool's own pod, which a list of one page would take for vanished.
    strays = {"apiVersion": "v1", "kind": "List", "items": [stray(f"a{index}") for index in range(260)]}
    kubernetes.kubectl("create", "--validate=false", "--filename=-", stdin=json.dumps(strays))
    cluster.start_scheduler("--config=config.json")
    until("the strays have gone", lambda: len(kubernetes.pods()) <= 1)
    assert [left["metadata"]["name"] for left in kubernetes.pods()] == [name]
