"""The Helm chart and the kubernetes provider, on a real control plane and kubelet. It needs root and Docker."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import images
import pytest
from conftest import BINARIES, ROOT, free_port, until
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
        for maker_of_pods in ["scheduler", "kube-controller-manager"]:
            cluster.kill(maker_of_pods)
        kubernetes.kubectl("delete", "pods", "--all", "--grace-period=1", "--timeout=60s")
        for daemon in ["kubelet", "containerd"]:
            cluster.kill(daemon)
        for mount in reversed(
            [line.split()[1] for line in Path("/proc/mounts").read_text().splitlines() if folder in line]
        ):
            subprocess.run(["umount", mount])


def install(kubernetes, pools, **more):
    values = kubernetes.folder / "values.json"
    values.write_text(json.dumps({"image": "gangway-test", "pools": pools} | more))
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
    kubernetes.start_controllers("root-ca-cert-publisher")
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


def test_the_charts_scheduler_runs_in_its_pod_and_keeps_its_jobs_on_its_volume(cluster, kubernetes):
    port, volume = free_port(), cluster.folder / "volume"
    pool = {"name": "p", "max_executors": 1, "idle_timeout": "1s", "pod_overrides": OVERRIDES}
    install(kubernetes, [pool | {"tolerations": [TOLERATION]}], advertise=f"127.0.0.1:{port}")
    volume.mkdir()
    os.chown(volume, 10001, 10001)
    spec = {"capacity": {"storage": "20Gi"}, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": str(volume)}}
    disk = {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "disk"}, "spec": spec}
    kubernetes.kubectl("create", "--filename=-", stdin=json.dumps(disk))

    # With no pod network, it uses the host's, and reaches the API server there.
    schedulers = kubernetes.get("statefulset", "gw")
    pod = schedulers["spec"]["template"]["spec"]
    pod |= {"hostNetwork": True, "dnsPolicy": "Default", "tolerations": [TOLERATION]}
    container = pod["containers"][0]
    container["command"] = [word.replace("0.0.0.0:7480", f"127.0.0.1:{port}") for word in container["command"]]
    container["ports"][0]["containerPort"], container["imagePullPolicy"] = port, "Never"
    container["readinessProbe"]["tcpSocket"]["host"] = "127.0.0.1"
    for name, value in [("HOST", "127.0.0.1"), ("PORT", str(kubernetes.port))]:
        container["env"].append({"name": f"KUBERNETES_SERVICE_{name}", "value": value})
    kubernetes.kubectl("replace", "--filename=-", stdin=json.dumps(schedulers))
    kubernetes.start_controllers("statefulset", "persistentvolume-binder", "root-ca-cert-publisher")

    cluster.access = volume / "gangway/client.access"
    until("it is ready", lambda: kubernetes.get("statefulset", "gw")["status"].get("readyReplicas"))
    assert cluster.gangway("run", "--workdir=/tmp", "--", "sh", "-c", "echo $FROM_OVERRIDE") == "merged\n"
    kubernetes.kubectl("delete", "pod", "gw-0")
    until("its successor has the job", lambda: cluster.attempt("output", 1).stdout == "merged\n")
    until("no executor's pod is left", lambda: not kubernetes.pods())
