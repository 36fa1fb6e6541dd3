"""A scheduler on a small file system of its own. It needs root, to mount that."""

import os
import shutil
import subprocess

import pytest
from conftest import until

MEGABYTE = 1 << 20


@pytest.fixture
def disk(cluster):
    state = cluster.folder / "state"
    state.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=96m,mode=0700", "tmpfs", state], check=True)
    try:
        cluster.start_scheduler()
        cluster.start_executor("e1", "--vcores=4")
        yield state
    finally:
        subprocess.run(["umount", "--lazy", state], check=True)


def free(disk):
    return shutil.disk_usage(disk).free // MEGABYTE


def test_the_job_that_takes_the_most_fails_and_its_space_comes_back(cluster, disk):
    assert len(cluster.gangway("run", "--", "head", "-c", 20 * MEGABYTE, "/dev/zero")) == 20 * MEGABYTE
    script = "head -c 3000000 /dev/zero; until [ -e done ]; do echo >&2; echo; sleep 0.01; done"
    bystander = cluster.submit("--", "sh", "-c", script)
    for hogs in [1, 2]:
        floods = [cluster.submit("--", "yes") for _ in range(hogs)]
        for flood in floods:
            assert "this one's output took the most" in cluster.attempt("wait", flood).stderr
        assert free(disk) > 60
    assert "took the most" in cluster.attempt("run", "--", "yes").stderr
    cluster.start_scheduler()
    for command in ["output", "retry"]:
        refused = cluster.attempt(command, floods[0])
        assert refused.returncode == 1 and "was deleted" in refused.stderr
    (cluster.folder / "done").touch()
    assert cluster.gangway("output", bystander).count("\0") == 3000000
    assert len(cluster.gangway("output", 1)) == 20 * MEGABYTE
    assert "cannot commit" not in (cluster.folder / "scheduler.log").read_text()


def test_a_quiet_job_that_holds_the_most_gives_way_to_a_smaller_one(cluster, disk):
    hog = cluster.submit("--", "sh", "-c", f"head -c {70 * MEGABYTE} /dev/zero; sleep 1000")
    until("it has written all", lambda: free(disk) < 27)
    assert len(cluster.gangway("run", "--", "head", "-c", 30 * MEGABYTE, "/dev/zero")) == 30 * MEGABYTE
    assert "took the most" in cluster.attempt("wait", hog).stderr


def test_results_are_never_given_up_and_small_jobs_go_on_until_delete_makes_room(cluster, disk):
    result = cluster.submit("--", "head", "-c", 83 * MEGABYTE, "/dev/zero")
    cluster.gangway("wait", result)
    (cluster.folder / "data").write_bytes(os.urandom(12 * MEGABYTE))
    upload = ["run", "--artifact=data", "--", "true"]
    assert f"`gangway delete {result}`" in cluster.attempt(*upload).stderr
    assert f"`gangway delete {result}`" in cluster.attempt("run", "--", "yes").stderr
    assert cluster.gangway("run", "--", "echo", "small") == "small\n"
    assert len(cluster.gangway("output", result)) == 83 * MEGABYTE
    cluster.gangway("delete", result)
    cluster.gangway(*upload)


def test_a_job_keeps_its_results_for_a_retry_when_something_else_has_filled_the_disk(cluster, disk):
    (disk / "other").write_bytes(bytes(80 * MEGABYTE))
    sweep = cluster.submit("-n", 10, "--", "sh", "-c", f"echo >> runs; head -c {MEGABYTE} /dev/zero")
    assert "disk is full" in cluster.attempt("wait", sweep).stderr
    (disk / "other").unlink()
    cluster.gangway("retry", sweep)
    assert len(cluster.gangway("output", sweep)) == 10 * MEGABYTE
    assert len((cluster.folder / "runs").read_text()) < 20


def test_output_of_a_cancelled_job_and_old_logs_make_way_and_fail_nothing(cluster, disk):
    junk = cluster.submit("--", "sh", "-c", f"head -c {70 * MEGABYTE} /dev/zero; sleep 1000")
    until("it has written all", lambda: free(disk) < 27)
    cluster.gangway("cancel", junk)
    chatty = cluster.submit("-n", 20, "--", "sh", "-c", "seq 900000 >&2; echo $GANGWAY_TASK")
    assert cluster.gangway("output", chatty).split() == [str(task) for task in range(20)]
    assert "of this log were cut here" in cluster.gangway("logs", chatty, "--task", 0)
    assert cluster.gangway("logs", chatty, "--task", 19).endswith("\n900000\n")
    assert "was deleted here" in cluster.attempt("output", junk, "--live").stdout
