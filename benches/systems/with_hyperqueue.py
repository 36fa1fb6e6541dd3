"""The wheel has no CLI. Tasks' output is not kept, which is its fastest setting, and there is no journal."""

import multiprocessing
import os
import time
from pathlib import Path
from typing import Any

from harness import median, peak_mib, timed, until
from hyperqueue import Client, Job, LocalCluster
from hyperqueue.cluster import WorkerConfig

from systems.workloads import PAUSE, TRUE, record


class Unfinished(Exception):
    pass


def serve(folder: Path, cores: int) -> None:
    cluster = LocalCluster(str(folder))
    if cores:
        cluster.start_worker(WorkerConfig(cores=cores))
    (folder / "ready").touch()
    time.sleep(3600)


def start(name: str, cores: int) -> tuple[Any, Client]:
    folder = Path(name).resolve()
    folder.mkdir()
    server = multiprocessing.get_context("spawn").Process(target=serve, args=(folder, cores), daemon=True)
    server.start()
    until((folder / "ready").exists)
    return server, Client(str(folder))


def job(tasks: int, chained: bool = False) -> Job:
    whole, last = Job(), None
    for _ in range(tasks):
        last = whole.program([TRUE], stdout=None, stderr=None, deps=[last] if chained and last else [])
    return whole


def run(client: Client, work: Job, poll: float) -> None:
    """Its own wait asks only once a second."""

    def check(jobs: dict[int, dict[str, Any]]) -> None:
        if not all(status["completed"] for status in jobs.values()):
            raise Unfinished

    submitted = client.submit(work)
    while True:
        try:
            client.connection.wait_for_jobs([submitted.id], check)
            return
        except Exception as error:
            if "Unfinished" not in repr(error):
                raise
            time.sleep(poll)


def main() -> None:
    began = time.monotonic()
    server, client = start("two", 2)
    run(client, job(1), 0.0002)
    record("cold", 1000 * (time.monotonic() - began))
    many = job(3000)
    record("rate", 3000 / median(lambda: run(client, many, 0.02), 3))
    record("api", 1000 * median(lambda: run(client, job(1), 0.0002), 31, PAUSE))
    record("api_busy", 1000 * median(lambda: run(client, job(1), 0.0002), 31))
    record("chain", 100 / timed(lambda: run(client, job(100, chained=True), 0.01)))
    server.kill()

    server, client = start("none", 0)
    one = job(1)
    record("submissions", 2000 / timed(lambda: [client.submit(one) for _ in range(2000)]))
    # Only what the server takes is counted, and not the time to describe the tasks in Python.
    parts = [job(100_000)._build(client)] * 10
    record("million", timed(lambda: [client.connection.submit_job(part) for part in parts]))
    record("million_mib", peak_mib(server.pid))
    server.kill()


if __name__ == "__main__":
    os.environ["RUST_LOG"] = "error"
    main()
