"""The slurm provider, on a real Slurm of one node. It needs root, and Debian's slurm-wlm and munge."""

import os
import subprocess
import tempfile
from pathlib import Path

import pytest
from conftest import ROOT, free_port, until


@pytest.fixture
def slurm(cluster):
    # munge insists on a folder that everyone can reach.
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)
        (folder / "key").write_bytes(os.urandom(128))
        (folder / "key").chmod(0o600)
        (folder / "slurm.conf").write_text(
            (ROOT / "tests/suites/slurm.conf")
            .read_text()
            .format(folder=folder, controller_port=free_port(), node_port=free_port(), cpus=4)
            # As most sites do, this one signals all of a job's processes and not one group.
            .replace("proctrack/pgid", "proctrack/linuxproc")
        )
        cluster.env["SLURM_CONF"] = str(folder / "slurm.conf")
        files = [f"--{kind}-file={folder}/{kind}" for kind in ["key", "pid", "seed"]]
        cluster.start("munged", "munged", "--foreground", "--force", f"--socket={folder}/munge", *files)
        until("munge listens", (folder / "munge").exists)
        cluster.start("slurmctld", "slurmctld", "-D")
        cluster.start("slurmd", "slurmd", "-D", "-N", "node")

        env = dict(cluster.env)

        def call(*command):
            return subprocess.run(command, env=env, capture_output=True, text=True).stdout.strip()

        until("the node is idle", lambda: call("sinfo", "-h", "-o%t") == "idle")
        yield call
        cluster.kill("scheduler")
        call("scancel", "--me")
        until("no job is left", lambda: not call("squeue", "-h"))


def start_pool(cluster, fields):
    config = f"[[pool]]\nname = 'hpc'\nprovider = 'slurm'\nvcores = 2\nidle_timeout = '1s'\n{fields}"
    (cluster.folder / "config.toml").write_text(config)
    cluster.start_scheduler("--config=config.toml")


def test_a_gang_runs_from_zero_executors_and_the_allocations_are_given_back(cluster, slurm):
    start_pool(cluster, "max_executors = 3\ntime_limit = '1h'\nmemory = '1GiB'")
    output = cluster.gangway("run", "-n4", "--gang", "--", "sh", "-c", "echo $LOCAL_WORLD_SIZE$SLURM_JOB_ID")
    assert output == "2\n" * 4
    until("the allocations have ended", lambda: not slurm("squeue", "-h"))
    assert len(slurm("squeue", "-h", "--states=all").splitlines()) == 2

    job = cluster.submit("-n6", "--gang", "--", "true")
    until("why has Slurm's reason", lambda: "is pending: Resources" in cluster.gangway("why", job))
    cluster.start_scheduler("--config=config.toml")
    cluster.gangway("cancel", job)
    until("all is given back after a restart too", lambda: not slurm("squeue", "-h"))


def test_an_executor_drains_before_its_allocation_ends_and_no_task_runs_twice(cluster, slurm):
    start_pool(cluster, "max_executors = 1\ntime_limit = '1m'")
    executors = cluster.gangway("run", "-n24", "--rerun=false", "--", "sh", "-c", "sleep 2; echo $GANGWAY_EXECUTOR")
    assert sorted(set(executors.split())) == ["hpc-1-1", "hpc-1-2"]


def test_sbatchs_refusal_shows_in_why(cluster, slurm):
    start_pool(cluster, "max_executors = 1\ntime_limit = '1h'\nsbatch_args = ['--partition=none']")
    job = cluster.submit("--", "true")
    until("why says so", lambda: "Invalid partition" in cluster.gangway("why", job))


def test_the_schedulers_variables_do_not_steer_slurms_commands(cluster, slurm):
    cluster.env |= {"SQUEUE_PARTITION": "other", "SQUEUE_NAMES": "other", "SCANCEL_STATE": "SUSPENDED"}
    cluster.env |= {"SBATCH_ARRAY_INX": "1-3", "SBATCH_WAIT": "1", "SBATCH_EXPORT": "NONE"}
    slurm("sbatch", "--cpus-per-task=4", "--job-name=blocker", "--output=/dev/null", "--wrap=sleep 600")
    start_pool(cluster, "max_executors = 1\ntime_limit = '1h'")
    job = cluster.submit("--", "true")
    until("why has Slurm's reason", lambda: "Slurm job 2 is pending" in cluster.gangway("why", job))
    assert slurm("squeue", "-h", "--array", "--states=PD", "--format=%i") == "2"
    cluster.gangway("cancel", job)
    until("the request is cancelled", lambda: slurm("squeue", "-h", "--format=%j") == "blocker")


def test_an_executor_offers_its_allocations_memory_and_its_tasks_outlive_scancel(cluster, slurm):
    # As if the scheduler itself ran in a job.
    cluster.env["SLURM_MEM_PER_NODE"] = "100"
    start_pool(cluster, "max_executors = 1\ntime_limit = '1h'\nsbatch_args = ['--mem-per-cpu=300M']")
    script = """trap 'exit 0' TERM; echo first
        if [ $GANGWAY_ATTEMPT = 1 ]; then sleep 1; touch started; sleep 600; fi
        echo second; env | grep ^SLURM_ | grep -v ^SLURM_CONF= || true"""
    job = cluster.submit("--", "bash", "-c", script)
    until("it runs", (cluster.folder / "started").exists)
    assert cluster.json("executors")[0]["memory_bytes"] == 600 << 20
    slurm("scancel", "--me")
    assert cluster.gangway("output", job) == "first\nsecond\n"
