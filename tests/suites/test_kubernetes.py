"""The Helm chart and the kubernetes provider, on a real control plane and kubelet. It needs root and Docker."""

import json
import subprocess
import tempfile
from pathlib import Path

import images
import pytest
from conftest import BINARIES, ROOT, until
from kubernetes import Kubernetes

KEY = "kubernetes.azure.com/scalesetpriority"
TOLERATION = {"key": KEY, "operator": "Equal", "value": "spot", "effect": "NoSchedule"}
# The node has two cores and no network plugin.
OVERRIDES = {
    "metadata": {"labels": {"team": "data"}},
    "spec": {
        "hostNetwork": True,
        "dnsPolicy": "Default",
        "containers": [
            {
                "name": "executor",
                "imagePullPolicy": "Never",
                "env": [{"name": "FROM_OVERRIDE", "value": "merged"}],
                "resources": {"requests": {"cpu": "100m"}},
            }
        ],
    },
}


@pytest.fixture
def kubernetes(cluster):
    kubernetes = Kubernetes(cluster)
    pause = images.build("gangway-test-pause", cluster.folder, command=["sleep", "infinity"])
    programs = [BINARIES / name for name in ["gangway", "gangway-scheduler", "gangway-executor"]]
    # Its path has to be short enough for sockets.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        all_images = [
            pause,
            images.build("gangway-test-bare", cluster.folder),
            images.build("gangway-test", cluster.folder, programs),
        ]
        kubernetes.start_kubelet(Path(folder), all_images, f"{KEY}=spot:NoSchedule", f"{KEY}=spot")
        yield kubernetes
        cluster.kill("scheduler")
        kubernetes.kubectl("delete", "pods", "--all", "--grace-period=1", "--timeout=60s")
        for daemon in ["kubelet", "containerd"]:
            cluster.kill(daemon)
        for mount in reversed(
            [line.split()[1] for line in Path("/proc/mounts").read_text().splitlines() if folder in line]
        ):
            subprocess.run(["umount", mount])


def install(kubernetes, pools):
    values = kubernetes.folder / "values.json"
    values.write_text(json.dumps({"image": "gangway-test", "pools": pools}))
    chart = ROOT / "deploy/helm/gangway"
    subprocess.run(["helm", f"--kubeconfig={kubernetes.admin}", "install", "gw", chart, "--values", values], check=True)


def test_pods_follow_demand_and_bind_to_a_spot_node_only_with_the_toleration(cluster, kubernetes):
    common = {"max_executors": 3, "idle_timeout": "3s", "pod_overrides": OVERRIDES, "node_selector": {KEY: "spot"}}
    install(
        kubernetes,
        [
            common | {"name": "plain", "labels": {"pool": "plain"}},
            common | {"name": "spot", "labels": {"pool": "spot"}, "tolerations": [TOLERATION], "memory": "512MiB"},
            common
            | {"name": "bare", "labels": {"pool": "bare"}, "tolerations": [TOLERATION], "image": "gangway-test-bare"},
        ],
    )
    # The scheduler runs outside the cluster, with the chart's config and only the chart's rights.
    (cluster.folder / "config.json").write_text(kubernetes.get("configmap", "gw")["data"]["config.json"])
    cluster.env["KUBECONFIG"] = str(kubernetes.kubeconfig("gw", kubernetes.kubectl("create", "token", "gw").strip()))
    cluster.start_scheduler("--config=config.json")
    assert (
        kubernetes.attempt("auth", "can-i", "get", "secrets/gw-spot", "--as=system:serviceaccount:default:gw").stdout
        == "no\n"
    )

    barred = cluster.submit("--node-selector=pool=plain", "--", "true")
    until("why has Kubernetes' reason", lambda: "untolerated taint" in cluster.gangway("why", barred))
    assert [pod["spec"].get("nodeName") for pod in kubernetes.pods()] == [None]
    cluster.gangway("cancel", barred)
    until("its pod has gone", lambda: not kubernetes.pods())

    gang = cluster.submit("-n3", "--gang", "--node-selector=pool=spot", "--workdir=/tmp", "--", "sleep", "1000")
    until("the gang runs", lambda: cluster.json("status", gang)["num_executors"] == 3)
    pods = kubernetes.pods()
    assert [(pod["spec"]["nodeName"], pod["metadata"]["labels"]["team"]) for pod in pods] == [("spot", "data")] * 3
    assert json.loads((cluster.folder / "state/executor.access").read_text())["token"] not in json.dumps(pods)

    # A pod that the journal does not know, as after restoring a backup.
    stray = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"labels": pods[0]["metadata"]["labels"] | {"gangway/executor": "x"}},
    }
    stray["metadata"]["name"] = f"gangway-{stray['metadata']['labels']['gangway/cluster']}-x"
    stray["spec"] = {"containers": [{"name": "x", "image": "gangway-test"}]}
    kubernetes.kubectl("create", "--filename=-", stdin=json.dumps(stray))
    cluster.start_scheduler("--config=config.json")
    names = [pod["metadata"]["name"] for pod in pods]
    until("only the stray has gone", lambda: [pod["metadata"]["name"] for pod in kubernetes.pods()] == names)
    cluster.gangway("cancel", gang)

    script = "echo $FROM_OVERRIDE; command -v gangway-executor || echo fetched"
    assert (
        cluster.gangway("run", "--node-selector=pool=bare", "--workdir=/tmp", "--", "sh", "-c", script)
        == "merged\nfetched\n"
    )
    until("no pod is left", lambda: not kubernetes.pods())
