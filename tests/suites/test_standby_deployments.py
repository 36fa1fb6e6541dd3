"""The Compose file and the Helm chart for standby schedulers. It needs Docker."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import images
from conftest import BINARIES, ROOT, until
from kubernetes import Kubernetes

COMPOSE = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]


def test_the_compose_cluster_outlives_its_scheduler(cluster):
    programs = [BINARIES / name for name in ["gangway", "gangway-scheduler", "gangway-executor"]]
    image = images.build("gangway-test", cluster.folder, programs)
    # With no registry to pull PostgreSQL's image from, this host's own PostgreSQL stands in for it.
    tools = Path(shutil.which("initdb")).resolve().parent
    start = f"""echo $$POSTGRES_PASSWORD > /tmp/password
        {tools}/initdb /tmp/data -U $$POSTGRES_USER --pwfile /tmp/password --no-sync
        echo host all all all scram-sha-256 >> /tmp/data/pg_hba.conf
        echo CREATE DATABASE $$POSTGRES_USER | {tools}/postgres --single -D /tmp/data postgres
        exec {tools}/postgres -D /tmp/data -h '*' -k ''"""
    mounts = [f"{path}:{path}:ro" for path in [tools.parent, "/etc/passwd", "/lib", "/usr/lib", "/usr/share"]]
    postgres = {"user": "65534", "volumes": mounts, "command": ["sh", "-c", start]}
    (cluster.folder / "local.yaml").write_text(json.dumps({"services": {"postgres": postgres}}))
    files = [ROOT / "docker/compose.yaml", ROOT / "docker/compose.standby.yaml", cluster.folder / "local.yaml"]
    env = cluster.env | {"GANGWAY_IMAGE": image, "POSTGRES_IMAGE": image, "GANGWAY_DB_PASSWORD": "of-the-tests"}

    def compose(*arguments):
        command = [*COMPOSE, "-p", f"gangway-standby-{os.getpid()}", *(f"--file={file}" for file in files), *arguments]
        ran = subprocess.run(command, env=env, capture_output=True, text=True, timeout=300)
        assert ran.returncode == 0, ran.stderr
        return ran.stdout

    def gangway(service, *arguments):
        return compose("exec", "-T", service, "gangway", *arguments)

    try:
        compose("up", "--no-build", "--detach")
        until("all have registered", lambda: len(json.loads(gangway("standby", "executors", "--json"))) == 3)
        for victim, survivor in [("scheduler", "standby"), ("standby", "scheduler")]:
            compose("kill", victim)
            hosts = gangway(survivor, "run", "--workdir=/work", "-n", "6", "--gang", "--", "hostname")
            assert set(hosts.split()) == {"e1", "e2", "e3"}
            compose("start", victim)
    finally:
        print(compose("logs", "--tail=10"))
        compose("down", "--volumes", "--timeout=1")


def test_the_chart_installs_with_standbys(cluster):
    kubernetes = Kubernetes(cluster)
    install = ["helm", f"--kubeconfig={kubernetes.admin}", "install", "gw", ROOT / "deploy/helm/gangway"]
    subprocess.run([*install, "--set=image=gangway,store.secret=db"], check=True)
    schedulers = kubernetes.get("statefulset", "gw")["spec"]
    container = schedulers["template"]["spec"]["containers"][0]
    assert schedulers["replicas"] == 2 and "volumeClaimTemplates" not in schedulers
    assert "--advertise=$(POD).gw.default.svc:7480" in container["command"]
    assert {"GANGWAY_STORE", "POD"} <= {variable["name"] for variable in container["env"]}
    assert kubernetes.get("service", "gw")["spec"]["clusterIP"] == "None"
