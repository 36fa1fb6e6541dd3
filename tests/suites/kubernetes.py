"""A real Kubernetes on loopback, from conda-forge's binaries."""

import json
import subprocess

from conftest import free_port, until

TOKEN = "token-of-the-tests"


class Kubernetes:
    def __init__(self, cluster):
        self.cluster, self.folder = cluster, cluster.folder
        etcd, peers, self.port = free_port(), free_port(), free_port()
        self.cluster.start(
            "etcd",
            "etcd",
            "--unsafe-no-fsync",
            f"--listen-client-urls=http://127.0.0.1:{etcd}",
            f"--advertise-client-urls=http://127.0.0.1:{etcd}",
            f"--listen-peer-urls=http://127.0.0.1:{peers}",
        )
        (self.folder / "tokens.csv").write_text(f"{TOKEN},admin,admin,system:masters\n")
        subprocess.run(
            ["openssl", "genrsa", "-out", self.folder / "accounts.key", "2048"], check=True, capture_output=True
        )
        self.cluster.start(
            "kube-apiserver",
            "kube-apiserver",
            f"--etcd-servers=http://127.0.0.1:{etcd}",
            f"--secure-port={self.port}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--cert-dir=certificates",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-account-key-file=accounts.key",
            "--service-account-signing-key-file=accounts.key",
            "--service-cluster-ip-range=10.0.0.0/24",
            "--disable-admission-plugins=TaintNodesByCondition",
        )
        self.admin = self.kubeconfig("admin", TOKEN)
        until("the API server is ready", lambda: self.attempt("get", "namespace", "default").returncode == 0)
        self.kubectl("create", "serviceaccount", "default")
        self.cluster.start(
            "kube-scheduler", "kube-scheduler", f"--kubeconfig={self.admin}", "--secure-port=0", "--leader-elect=false"
        )

    def start_controllers(self, *names):
        flags = [f"--kubeconfig={self.admin}", "--secure-port=0", "--leader-elect=false"]
        flags += ["--root-ca-file=certificates/apiserver.crt", f"--controllers={','.join(names)}"]
        self.cluster.start("kube-controller-manager", "kube-controller-manager", *flags)

    def kubeconfig(self, name, token):
        server = {
            "server": f"https://127.0.0.1:{self.port}",
            "certificate-authority": str(self.folder / "certificates/apiserver.crt"),
        }
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": name, "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": name, "namespace": "default"}}],
        }
        path = self.folder / f"{name}.kubeconfig"
        path.write_text(json.dumps(config))
        path.chmod(0o600)
        return path

    def attempt(self, *arguments, stdin=""):
        command = ["kubectl", f"--kubeconfig={self.admin}", f"--cache-dir={self.folder}/kubectl", *arguments]
        return subprocess.run(command, input=stdin, capture_output=True, text=True)

    def kubectl(self, *arguments, stdin=""):
        ran = self.attempt(*arguments, stdin=stdin)
        assert ran.returncode == 0, ran.stderr
        return ran.stdout

    def get(self, *what):
        return json.loads(self.kubectl("get", *what, "--output=json"))

    def pods(self):
        return self.get("pods", "--selector=gangway/pool")["items"]

    def start_kubelet(self, runtime_folder, images, taint, label):
        """Pods must use the host's network, since there is no network plugin."""
        socket = runtime_folder / "containerd.sock"
        (self.folder / "containerd.toml").write_text(f"""
version = 2
root = "{runtime_folder}/root"
state = "{runtime_folder}/state"
grpc.address = "{socket}"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "docker.io/library/{images[0]}:latest"
disable_apparmor = true
restrict_oom_score_adj = true
containerd.snapshotter = "native"
""")
        self.cluster.start("containerd", "containerd", "--config=containerd.toml")
        until("containerd listens", socket.exists)
        saved = subprocess.run(["docker", "save", *images], check=True, capture_output=True).stdout
        load = ["ctr", f"--address={socket}", "--namespace=k8s.io", "images", "import", "--snapshotter=native", "-"]
        subprocess.run(load, input=saved, check=True, capture_output=True)
        key, value, effect = taint.replace("=", ":").split(":")
        config = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "address": "127.0.0.1",
            "port": free_port(),
            "healthzPort": 0,
            "authentication": {"webhook": {"enabled": False}, "anonymous": {"enabled": False}},
            "authorization": {"mode": "AlwaysAllow"},
            "containerRuntimeEndpoint": f"unix://{socket}",
            "podLogsDir": str(runtime_folder / "logs"),
            "registerWithTaints": [{"key": key, "value": value, "effect": effect}],
            "cgroupsPerQOS": False,
            "enforceNodeAllocatable": [],
            "failCgroupV1": False,
            "failSwapOn": False,
            "makeIPTablesUtilChains": False,
            "imageGCHighThresholdPercent": 100,
            "evictionHard": {"memory.available": "1Mi"},
        }
        (self.folder / "kubelet.json").write_text(json.dumps(config))
        flags = [
            f"--kubeconfig={self.admin}",
            f"--root-dir={runtime_folder}/kubelet",
            f"--cert-dir={runtime_folder}/pki",
        ]
        self.cluster.start(
            "kubelet", "kubelet", "--config=kubelet.json", "--hostname-override=spot", f"--node-labels={label}", *flags
        )
        until("the node has registered", lambda: self.get("nodes")["items"])
