"""The examples that need PyTorch, MPICH or DuckDB."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import duckdb
import pytest
from conftest import until

SPOT = "kubernetes.azure.com/scalesetpriority=spot"


@pytest.fixture
def two_by_two(cluster):
    cluster.start_scheduler("--starvation-threshold=500ms")
    for name in ["e1", "e2"]:
        cluster.start_executor(name, "--vcores=2")
    return cluster


def compile_mpi(folder):
    libraries = Path(shutil.which("mpicc")).parents[1] / "lib"
    subprocess.run(
        ["mpicc", "-cc=gcc", f"-Wl,-rpath,{libraries}", "allreduce.c", "-o", "allreduce"], cwd=folder, check=True
    )


def check_ranks(output, result):
    lines = sorted(output.splitlines())
    first, second = ("e1", "e2") if "on e1" in lines[0] else ("e2", "e1")
    assert lines == [f"rank {rank} of 4 on {first if rank < 2 else second}: {result}" for rank in range(4)]


@pytest.mark.parametrize("file", ["job.yaml", "torchrun.yaml"])
def test_training_starts_while_a_sweep_fills_the_cluster(two_by_two, file):
    sweep = two_by_two.submit("-n100000", "--", "sleep", "2")
    until("the cluster is full", lambda: two_by_two.json("status", sweep)["stages"][0]["running"] == 4)
    folder = two_by_two.example("training")
    job = two_by_two.submit(folder / file)
    shutil.rmtree(folder)
    check_ranks(two_by_two.gangway("output", job), "y = 3.00a -2.00b +1.00")
    assert two_by_two.json("status", sweep)["state"] == "running"


def test_mpi_allreduce_across_two_executors(two_by_two):
    folder = two_by_two.example("mpi")
    compile_mpi(folder)
    check_ranks(two_by_two.gangway("run", folder / "job.yaml"), "pi = 3.14159265")


def test_mpi_abort_ends_every_rank_with_its_code(two_by_two):
    folder = two_by_two.example("mpi")
    source = (folder / "allreduce.c").read_text()
    (folder / "allreduce.c").write_text(
        source.replace("MPI_Allreduce", "if (rank == 3) MPI_Abort(MPI_COMM_WORLD, 7); MPI_Allreduce")
    )
    compile_mpi(folder)
    assert "task 3 of stage `allreduce` exited with code 7" in two_by_two.attempt("run", folder / "job.yaml").stderr


@pytest.mark.parametrize("mode", ["blocking", "pipelined"])
def test_the_join_agrees_with_duckdb_and_keeps_to_spot_executors(cluster, mode):
    cluster.start_scheduler()
    cluster.start_executor("regular", "--vcores=8")
    for name in ["spot1", "spot2"]:
        cluster.start_executor(name, "--vcores=1", f"--label={SPOT}", f"--taint={SPOT}:NoSchedule")
    folder = cluster.example("join")
    subprocess.run([sys.executable, folder / "make_data.py"], check=True)
    assert cluster.gangway("run", "--mode", mode, folder / "job.yaml") == ""

    assert {task["executor"] for task in cluster.json("status", "1", "--tasks")["tasks"]} == {"spot1", "spot2"}
    parts = [
        str(folder / "revenue" / file["name"])
        for file in json.loads((folder / "revenue/_manifest.json").read_text())["files"]
    ]
    expected = duckdb.sql(
        f"""select city, count(*), sum(cents) from read_csv('{folder}/customers.csv')
            join read_json('{folder}/orders.jsonl.gz') on id = customer group by city order by city"""
    ).fetchall()
    assert len(expected) == 7
    assert duckdb.sql(f"select * from read_csv({parts}, quote='\"') order by city").fetchall() == expected
