"""Release binaries on a loopback cluster, with default settings: TLS, the journal and output capture are on."""

from __future__ import annotations

import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
BINARIES = ROOT / "target" / "release"


class Cluster:
    def __init__(self, folder: Path, flags: list[str]) -> None:
        self.folder, self.flags = folder, flags
        self.access = folder / "state" / "client.access"
        self.processes: list[subprocess.Popen[bytes]] = []

    def start(self, program: str, *args: str) -> subprocess.Popen[bytes]:
        self.processes.append(subprocess.Popen([BINARIES / program, *args], cwd=self.folder, stderr=subprocess.DEVNULL))
        return self.processes[-1]

    def start_scheduler(self) -> None:
        listen = json.loads(self.access.read_text())["address"] if self.access.exists() else "127.0.0.1:0"
        self.scheduler = self.start("gangway-scheduler", "--state-dir", "state", "--listen", listen, *self.flags)
        until(lambda: self.call("executors").returncode == 0)

    def call(self, *args: str) -> subprocess.CompletedProcess[str]:
        command = [str(BINARIES / "gangway"), "--access", str(self.access), *args]
        return subprocess.run(command, cwd=self.folder, capture_output=True, text=True, timeout=1800, check=False)

    def gangway(self, *args: str) -> str:
        done = self.call(*args)
        if done.returncode != 0:
            raise RuntimeError(done.stderr)
        return done.stdout.strip()

    def job_file(self, stages: list[dict[str, Any]], mode: str = "blocking") -> str:
        (self.folder / "job.json").write_text(json.dumps({"mode": mode, "stages": stages}))
        return "job.json"

    def load(self, *args: object) -> float:
        return float(subprocess.check_output([BINARIES / "gangway-load", self.access, *map(str, args)]))

    def add_idlers(self, count: int, vcores: int) -> None:
        """Executors that report each task as done at once."""
        self.start("gangway-load", "state/executor.access", "executors", str(count), str(vcores))
        until(lambda: len(json.loads(self.gangway("executors", "--json"))) == count)

    def until_full(self) -> None:
        until(lambda: all(e["used_vcores"] == e["vcores"] for e in json.loads(self.gangway("executors", "--json"))))


@contextmanager
def cluster(vcores: list[int], *flags: str) -> Iterator[Cluster]:
    with tempfile.TemporaryDirectory() as folder:
        running = Cluster(Path(folder), list(flags))
        try:
            running.start_scheduler()
            for index, size in enumerate(vcores):
                name = f"e{index}"
                identity = ["--access", "state/executor.access", "--name", name, "--work-dir", name]
                running.start("gangway-executor", *identity, "--vcores", str(size))
            until(lambda: len(json.loads(running.gangway("executors", "--json"))) == len(vcores))
            yield running
        finally:
            for process in running.processes:
                process.kill()
                process.wait()


def until(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 60
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(0.002)


def timed(action: Callable[[], object]) -> float:
    began = time.monotonic()
    action()
    return time.monotonic() - began


def median(action: Callable[[], object], runs: int, pause: float = 0) -> float:
    """In seconds."""
    times = []
    for _ in range(runs):
        time.sleep(pause)
        times.append(timed(action))
    return statistics.median(times)


def peak_mib(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
