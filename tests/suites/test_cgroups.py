"""An executor below real cgroups with limits. It needs root."""

from pathlib import Path

import pytest
from conftest import until

TOP = Path("/sys/fs/cgroup")


@pytest.fixture
def nested(cluster):
    """Makes a cgroup within a cgroup, with a limit on the outer one, and gives the inner one's list of processes."""
    made = []

    def make(controller, limits_v1, limits_v2):
        groups = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
        own = [path for _, controllers, path in groups if controller in controllers.split(",")]
        # In version 2, a cgroup that holds processes cannot limit its children.
        parent = TOP / controller / own[0].lstrip("/") if own else TOP
        outer = parent / f"gangway-test-{cluster.listen.split(':')[1]}"
        for folder in [outer, outer / "inner"]:
            folder.mkdir()
            made.append(folder)
        for file, value in (limits_v1 if own else limits_v2).items():
            (outer / file).write_text(value)
        return outer / "inner/cgroup.procs"

    yield make
    cluster.kill("executor")
    for folder in reversed(made):
        folder.rmdir()


def offer_within(cluster, members):
    cluster.start_scheduler()
    script = f"echo 0 > {members} && exec gangway-executor --access=state/executor.access --work-dir=work"
    cluster.start("executor", "sh", "-c", script)
    return until("it registers", lambda: cluster.json("executors"))[0]


def test_a_limit_on_memory_above_the_executors_cgroup_counts(cluster, nested):
    members = nested("memory", {"memory.limit_in_bytes": "300M"}, {"memory.max": "300M"})
    assert offer_within(cluster, members)["memory_bytes"] == 300 << 20


def test_a_cpu_quota_above_the_executors_cgroup_counts(cluster, nested):
    members = nested("cpu", {"cpu.cfs_quota_us": "100000"}, {"cpu.max": "100000"})
    assert offer_within(cluster, members)["vcores"] == 1
