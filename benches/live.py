#!/usr/bin/env python3
"""Measures release binaries on a loopback cluster with default settings: TLS, journal and output capture.

cargo build --release && benches/live.py [MEASUREMENT ...]
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

BINARIES = Path(__file__).resolve().parent.parent / "target" / "release"
RUNS = 5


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
        time.sleep(0.01)


def timed(action: Callable[[], object]) -> float:
    began = time.monotonic()
    action()
    return time.monotonic() - began


def gang_behind(*backlog: str) -> str:
    """Times a gang of 8 on two full executors of 4 vcores, with a threshold of 1 s."""
    waits, spreads = [], []
    with cluster([4, 4], "--starvation-threshold", "1s") as live:
        live.gangway("submit", *backlog)
        for _ in range(RUNS):
            live.until_full()
            submitted = time.time()
            starts = [float(line) for line in live.gangway("run", "-n", "8", "--gang", "--", "date", "+%s.%N").split()]
            waits.append(max(starts) - submitted)
            spreads.append(max(starts) - min(starts))
    return f"all members started within {max(waits):.3f} s, and {max(spreads) * 1000:.0f} ms of each other"


def drain() -> str:
    return gang_behind("-n", "1000000", "--", "bash", "-c", "sleep $((RANDOM % 1001))e-3")


def pause() -> str:
    return gang_behind("-n", "8", "--pausable", "--", "sleep", "3600")


def rate() -> str:
    tasks = 10_000
    ours, theirs = [], []
    with cluster([2]) as live:
        for _ in range(3):
            ours.append(tasks / timed(lambda: live.gangway("run", "-n", str(tasks), "--", "/bin/true")))
            xargs = ["xargs", "-P2", "-n1", "/bin/true"]
            theirs.append(tasks / timed(lambda: subprocess.run(xargs, input=b"x\n" * tasks, check=True)))  # noqa: B023
    gangway, peer = statistics.median(ours), statistics.median(theirs)
    return f"{gangway:.0f} tasks/s, xargs -P2 {peer:.0f}/s, ratio {gangway / peer:.2f}"


def latency() -> str:
    with cluster([2]) as live:
        warm = statistics.median(timed(lambda: live.gangway("run", "--", "true")) for _ in range(100))
        cold = statistics.median(timed(lambda: live.gangway("run", "--local", "--", "true")) for _ in range(20))
    return f"`gangway run -- true` takes {warm * 1000:.1f} ms, or {cold * 1000:.0f} ms with a private cluster"


def stream() -> str:
    size = 2_000_000_000
    write, read = f"yes {'x' * 99} | head -c {size}", "cat > /dev/null"
    stages = [{"name": "a", "run": write}, {"name": "b", "from": "a", "exclusive": True, "run": read}]
    with cluster([1, 1]) as live:
        (live.folder / "job.json").write_text(json.dumps({"mode": "pipelined", "stages": stages}))
        ours = timed(lambda: live.gangway("run", "job.json"))
    pipe = timed(lambda: subprocess.run(f"{write} | {read}", shell=True, check=True))
    return f"{size / ours / 1e6:.0f} MB/s between executors, {size / pipe / 1e6:.0f} MB/s through a local pipe"


def restart() -> str:
    with cluster([8]) as live:
        job = live.gangway("submit", "-n", "1000000", "--", "/bin/true")
        live.gangway("wait", job)
        live.scheduler.kill()
        live.scheduler.wait()
        seconds = timed(live.start_scheduler)
        kept = json.loads(live.gangway("status", job, "--json"))["stages"][0]["succeeded"]
    return f"answers {seconds:.2f} s after kill -9, with {kept} finished tasks"


def soak() -> str:
    """A hundred clients for ten minutes. It keeps few jobs, so that retention is at work throughout."""
    minutes = 10
    with cluster([4, 4], "--keep-jobs", "5000") as live, ThreadPoolExecutor(100) as pool:
        deadline = time.monotonic() + minutes * 60

        def client() -> int:
            jobs = 0
            while time.monotonic() < deadline:
                gang = ["--gang"] if jobs % 4 == 0 else []
                if live.gangway("run", "-n", "2", *gang, "--", "echo", str(jobs)).split() != [str(jobs)] * 2:
                    raise RuntimeError("wrong output")
                jobs += 1
            return jobs

        clients = [pool.submit(client) for _ in range(100)]
        for minute in range(1, minutes + 1):
            time.sleep(max(0.0, deadline - (minutes - minute) * 60 - 1 - time.monotonic()))
            journal = (live.folder / "state" / "journal.redb").stat().st_size >> 20
            print(
                f"  minute {minute}: {[footprint(each.pid) for each in live.processes]}, journal {journal} MiB",
                flush=True,
            )
        return f"{sum(each.result() for each in clients)} jobs, all with the right output"


def footprint(pid: int) -> str:
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return f"{pages * os.sysconf('SC_PAGESIZE') >> 20} MiB, {len(os.listdir(f'/proc/{pid}/fd'))} files"


def main() -> None:
    quick: list[Callable[[], str]] = [drain, pause, rate, latency, stream]
    known = {measure.__name__: measure for measure in [*quick, restart, soak]}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measurements", nargs="*", help=f"any of {', '.join(known)}; by default all but the last two")
    for name in parser.parse_args().measurements or [measure.__name__ for measure in quick]:
        if name not in known:
            parser.error(f"unknown measurement {name}")
        print(f"{name}: {known[name]()}", flush=True)


if __name__ == "__main__":
    main()
