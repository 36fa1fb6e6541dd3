import subprocess
import time

from distributed import Client
from harness import median

from systems.workloads import PAUSE, TRUE, record

ADDRESS, LOCAL = "tcp://127.0.0.1:8786", ["--host", "127.0.0.1", "--no-dashboard"]
began = time.monotonic()
daemons = [
    subprocess.Popen(["dask", "scheduler", *LOCAL]),
    subprocess.Popen(["dask", "worker", ADDRESS, "--nthreads", "2", "--no-nanny", *LOCAL]),
]


def task(*_: object) -> int:
    return subprocess.call([TRUE])


def chain(steps: int) -> None:
    last = client.submit(task, pure=False)
    for _ in range(steps - 1):
        last = client.submit(task, last, pure=False)
    last.result()


try:
    with Client(ADDRESS) as client:
        chain(1)
        record("cold", 1000 * (time.monotonic() - began))
        record("rate", 1500 / median(lambda: client.gather(client.map(task, range(1500), pure=False)), 3))
        record("api", 1000 * median(lambda: chain(1), 31, PAUSE))
        record("api_busy", 1000 * median(lambda: chain(1), 101))
        record("chain", 200 / median(lambda: chain(200), 3))
finally:
    for daemon in daemons:
        daemon.kill()
