"""A real scheduler and executors, for the suites that need more than Rust."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BINARIES = Path(os.environ.get("GANGWAY_BINARIES", ROOT / "target/debug"))
PATIENCE = int(os.environ.get("GANGWAY_TEST_PATIENCE", "180"))


def until(what, condition):
    """Returns the first true value of `condition`."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting until {what}"
        time.sleep(0.05)
    return value


def unused_ports():
    """Below the range that the kernel hands out, so that nothing takes one before its server listens there."""
    automatic = int(Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split()[0])
    for port in range(automatic - 1 - os.getpid() % 16 * 1000, 1024, -1):
        with contextlib.suppress(OSError):
            socket.create_server(("127.0.0.1", port)).close()
            yield port


free_port = unused_ports().__next__


class Cluster:
    def __init__(self, folder):
        self.folder = folder
        self.processes = {}
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(("GANGWAY_", "AWS_"))}
        self.env |= {"no_proxy": "*", "AWS_EC2_METADATA_DISABLED": "true"}
        self.env |= {"XDG_STATE_HOME": str(folder / "home"), "PATH": f"{BINARIES}:{os.environ['PATH']}"}
        self.access, self.listen = folder / "state/client.access", f"127.0.0.1:{free_port()}"

    def start(self, name, *command, **options):
        """Kills any earlier process of that name."""
        self.kill(name)
        with open(self.folder / f"{name}.log", "ab") as log:
            options = {"cwd": self.folder, "env": self.env, "stdin": subprocess.DEVNULL} | options
            self.processes[name] = subprocess.Popen(command, stdout=log, stderr=log, **options)
        return self.processes[name]

    def kill(self, name):
        if process := self.processes.pop(name, None):
            process.kill()
            process.wait()

    def start_scheduler(self, *flags):
        self.start("scheduler", "gangway-scheduler", "--state-dir=state", f"--listen={self.listen}", *flags)
        until("the scheduler answers", lambda: self.attempt("executors").returncode == 0)

    def start_executor(self, name, *flags):
        access = self.access.with_name("executor.access")
        self.start(name, "gangway-executor", f"--access={access}", f"--name={name}", f"--work-dir={name}", *flags)
        until(f"{name} registers", lambda: name in self.live_executors())

    def live_executors(self):
        return [executor["name"] for executor in self.json("executors") if executor["state"] != "down"]

    def attempt(self, *arguments):
        command = ["gangway", f"--access={self.access}", *map(str, arguments)]
        return subprocess.run(command, cwd=self.folder, env=self.env, capture_output=True, text=True, timeout=PATIENCE)

    def gangway(self, *arguments):
        ran = self.attempt(*arguments)
        assert ran.returncode == 0, ran.stderr
        return ran.stdout

    def submit(self, *arguments):
        return self.gangway("submit", *arguments).strip()

    def json(self, *arguments):
        return json.loads(self.gangway(*arguments, "--json"))

    def until_pool_is_empty(self):
        counts = ["num_executors", "launching", "stopping"]
        until("the pools are empty", lambda: not any(pool[count] for pool in self.json("pools") for count in counts))

    def example(self, name):
        return Path(shutil.copytree(ROOT / "examples" / name, self.folder / name))


@pytest.fixture
def cluster(tmp_path):
    cluster = Cluster(tmp_path)
    yield cluster
    for name in reversed(list(cluster.processes)):
        cluster.kill(name)
    for log in sorted(tmp_path.glob("*.log")):
        print(f"--- {log.name}\n{log.read_text(errors='replace')[-3000:]}")


@pytest.fixture(scope="session")
def postgres():
    from servers import Postgres

    with contextlib.closing(Postgres()) as server:
        yield server


@pytest.fixture(scope="session")
def s3():
    from servers import S3

    with contextlib.closing(S3()) as server:
        yield server
