#!/usr/bin/env python3
"""Measures what has no peer to compare with: waits, growth at ten times the size, and everyday commands.

cargo build --release && benches/live.py [MEASUREMENT ...]
"""

import argparse
import gzip
import os
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from harness import BINARIES, cluster, median, peak_mib, timed

RUNS = 5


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


def tenfold(unit: str, small: int, measure: Callable[[int], tuple[float, float]]) -> str:
    """`measure` gives seconds and MiB."""
    results = [(size, *measure(size)) for size in (small, 10 * small)]
    return "; ".join(f"{size:,} {unit}: {seconds:.2f} s, {mib:.0f} MiB" for size, seconds, mib in results)


def tasks() -> str:
    def measure(count: int) -> tuple[float, float]:
        with cluster([]) as live:
            live.add_idlers(8, 8)
            return timed(lambda: live.gangway("run", "-n", str(count), "--", "true")), peak_mib(live.scheduler.pid)

    return tenfold("tasks", 1_000_000, measure)


def jobs() -> str:
    def measure(count: int) -> tuple[float, float]:
        with cluster([]) as live:
            live.add_idlers(8, 8)
            return count / live.load("submit", 100, count // 100), peak_mib(live.scheduler.pid)

    return tenfold("jobs", 10_000, measure)


def executors() -> str:
    def measure(count: int) -> tuple[float, float]:
        with cluster([]) as live:
            seconds = timed(lambda: live.add_idlers(count, 4))
            seconds += timed(lambda: live.gangway("run", "-n", str(500 * count), "--", "true"))
            return seconds, peak_mib(live.scheduler.pid)

    return tenfold("connections that run 500 tasks each", 200, measure)


def postgres() -> str:
    """BENCH_STORE is the URL of an empty database."""
    rates = []
    for flags in [[], ["--store", os.environ["BENCH_STORE"]]]:
        with cluster([], *flags) as live:
            submissions = live.load("submit", 64, 300)
            live.add_idlers(8, 8)
            tasks = 1_000_000 / median(partial(live.gangway, "run", "-n", "1000000", "--", "true"), 3)
            rates.append(f"{tasks:,.0f} tasks/s, {submissions:,.0f} submissions/s")
    return f"embedded {rates[0]}; PostgreSQL {rates[1]}"


def python() -> str:
    """It needs the client: pip install ./python"""
    import gangway

    with cluster([2]) as live, gangway.connect(live.access) as client:
        results = []
        for name, command, runs in [("one task", ["/bin/true"], 101), ("190 MB of output", ["seq", "22000000"], 3)]:
            job = gangway.Job().stage("a", command)
            cli = [str(BINARIES / "gangway"), "--access", str(live.access), "run", "--", *command]
            ours = median(lambda: sum(map(len, client.submit(job).output())), runs)  # noqa: B023
            theirs = median(partial(subprocess.run, cli, stdout=subprocess.DEVNULL, check=True), runs)
            results.append(f"{name}: {1000 * ours:.1f} ms, and {1000 * theirs:.1f} ms through the command")
        return "; ".join(results)


def stages() -> str:
    def measure(count: int) -> tuple[float, float]:
        chain = [{"name": f"s{step}", "run": ["true"], "after": [f"s{step - 1}"][:step]} for step in range(count)]
        with cluster([]) as live:
            live.add_idlers(1, 1)
            return timed(lambda: live.gangway("run", live.job_file(chain))), peak_mib(live.scheduler.pid)

    return tenfold("stages in a chain", 2000, measure)


def shuffle() -> str:
    def measure(pairs: int) -> tuple[float, float]:
        width = round(pairs**0.5)
        write = {"name": "a", "tasks": width, "run": ["seq", str(10 * width)]}
        read = {"name": "b", "tasks": width, "from": "a", "partition": "hash", "run": ["wc", "-l"]}
        with cluster([1, 1]) as live:
            began = time.monotonic()
            if sum(map(int, live.gangway("run", live.job_file([write, read])).split())) != 10 * width**2:
                raise RuntimeError("records were lost")
            return time.monotonic() - began, max(peak_mib(each.pid) for each in live.processes[1:])

    return tenfold("pairs of a writer and a reader", 100_000, measure)


def edge() -> str:
    def measure(mode: str, gigabytes: int) -> tuple[float, float]:
        write = {"name": "a", "run": f"head -c {gigabytes}000000000 <(yes {'x' * 99})"}
        read = {"name": "b", "from": "a", "run": "cat > /dev/null"}
        placed = [
            {**stage, "node_selector": {"kubernetes.io/hostname": f"e{index}"}}
            for index, stage in enumerate([write, read])
        ]
        with cluster([1, 1]) as live:
            seconds = timed(lambda: live.gangway("run", live.job_file(list(placed), mode)))
            return seconds, max(peak_mib(each.pid) for each in live.processes[1:])

    return "; ".join(tenfold(f"GB {mode}", 1, partial(measure, mode)) for mode in ["pipelined", "blocking"])


def commands() -> str:
    """On a job of a million tasks that have finished, and one of a million that wait."""
    with cluster([]) as live:
        live.add_idlers(8, 8)
        live.gangway("run", "-n", "1000000", "--", "true")
        live.gangway("submit", "-n", "1000000", "--vcores", "9", "--", "true")
        lines = ["status 1", "status 1 --failed", "status 1 --task 999999", "jobs", "why 2", "logs 1", "output 1"]
        times = {line: median(partial(live.gangway, *line.split()), RUNS) for line in lines}
        times |= {line: timed(partial(live.gangway, *line.split())) for line in ["status 1 --tasks", "cancel 2"]}
        live.scheduler.kill()
        live.scheduler.wait()
        times["restart after kill -9"] = timed(live.start_scheduler)
    return "; ".join(f"{line}: {seconds * 1000:.0f} ms" for line, seconds in times.items())


def keys() -> str:
    rows = range(2_000_000)
    files = {
        "lines": ("2", "".join(f"name {row}\t{row % 9973}\tsome more text\n" for row in rows)),
        "csv": ("id", "name,id,text\n" + "".join(f'name {row},{row % 9973},"some, more text"\n' for row in rows)),
        "jsonl": ("id", "".join(f'{{"name": "name {row}", "id": {row % 9973}, "text": "more"}}\n' for row in rows)),
    }
    results = []
    with cluster([2]) as live:
        for records, (key, text) in files.items():
            for name, content in [(records, text.encode()), (f"{records}.gz", gzip.compress(text.encode(), 1))]:
                (live.folder / name).write_bytes(content)
                write = {"name": "a", "tasks": 2, "input": name, "records": records, "run": ["cat"]}
                read = {"name": "b", "tasks": 2, "from": "a", "key": key, "run": ["wc", "-c"]}
                seconds = median(partial(live.gangway, "run", live.job_file([write, read], "pipelined")), 3)
                results.append(f"{name} {len(text) / seconds / 1e6:.0f} MB/s")
    return ", ".join(results)


def artifacts() -> str:
    with cluster([2]) as live:
        for index in range(1000):
            (live.folder / "code" / str(index // 50)).mkdir(parents=True, exist_ok=True)
            (live.folder / "code" / str(index // 50) / str(index)).write_bytes(os.urandom(10_000))
        (live.folder / "model").write_bytes(os.urandom(500_000_000))
        run = {name: partial(live.gangway, "run", "--artifact", name, "--", "true") for name in ["code", "model"]}
        code, model = [f"{timed(run[name]):.2f} s at first, then {median(run[name], 3):.2f} s" for name in run]
    return f"1,000 files of 10 kB: {code}; one of 500 MB: {model}"


def simulate() -> str:
    command = [str(BINARIES / "gangway"), "simulate", "flood", "--policy", "fair"]
    return f"{median(lambda: subprocess.run(command, check=True, capture_output=True), 3):.2f} s for the scenario flood"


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
    quick: list[Callable[[], str]] = [
        drain,
        pause,
        tasks,
        jobs,
        executors,
        stages,
        shuffle,
        edge,
        commands,
        keys,
        artifacts,
        simulate,
    ]
    known = {measure.__name__: measure for measure in [*quick, postgres, python, soak]}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measurements", nargs="*", help=f"any of {', '.join(known)}; by default all but the last three")
    for name in parser.parse_args().measurements or [measure.__name__ for measure in quick]:
        if name not in known:
            parser.error(f"unknown measurement {name}")
        print(f"{name}: {known[name]()}", flush=True)


if __name__ == "__main__":
    main()
