import os
import subprocess
import time

import ray
from harness import median, timed
from ray.util.placement_group import placement_group, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from systems.workloads import PAUSE, TRUE, record

os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
task = ray.remote(lambda *_: subprocess.call([TRUE]))


def start(slots: int) -> None:
    ray.init(num_cpus=slots, num_gpus=0, resources={"TPU": 0}, include_dashboard=False, _node_ip_address="127.0.0.1")


def chain(steps: int) -> None:
    last = None
    for _ in range(steps):
        last = task.remote(last)
    ray.get(last)


def gang() -> float:
    began, group = time.monotonic(), placement_group([{"CPU": 1}] * 8)
    ray.get([task.options(scheduling_strategy=PlacementGroupSchedulingStrategy(group)).remote() for _ in range(8)])
    took = time.monotonic() - began
    remove_placement_group(group)
    time.sleep(PAUSE)
    return took


record("cold", 1000 * (timed(lambda: start(2)) + timed(lambda: ray.get(task.remote()))))
record("rate", 3000 / median(lambda: ray.get([task.remote() for _ in range(3000)]), 3))
record("api", 1000 * median(lambda: ray.get(task.remote()), 31, PAUSE))
record("api_busy", 1000 * median(lambda: ray.get(task.remote()), 301))
record("chain", 500 / median(lambda: chain(500), 3))
ray.shutdown()
start(8)
record("gang", 1000 * sorted(gang() for _ in range(15))[7])
ray.shutdown()
