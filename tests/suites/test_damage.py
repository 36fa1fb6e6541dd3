"""Damage in PostgreSQL and in an object store, and what the Python client makes of a job that changes."""

import json
import subprocess
import sys

import pytest
from conftest import ROOT, until
from servers import sql

sys.path.insert(0, str(ROOT / "python"))
import gangway  # noqa: E402


def test_damaged_output_in_postgres_is_an_error_and_delete_frees_what_a_job_has_there(cluster, postgres):
    url = postgres.new_database()
    cluster.start_scheduler(f"--store={url}")
    cluster.start_executor("e1")
    (cluster.folder / "code").write_text("shipped")
    whole = cluster.gangway("run", "--artifact=code", "--", "seq", 100000)
    last = "(name, start) = (SELECT name, start FROM gangway_pieces WHERE name ~ 'output' ORDER BY 1 DESC, 2 LIMIT 1)"
    sql(url, f"UPDATE gangway_pieces SET data = set_byte(data, 5, 0) WHERE {last}")
    read = cluster.attempt("output", 1)
    assert read.returncode == 1 and "in PostgreSQL or the object store is damaged" in read.stderr
    assert whole.startswith(read.stdout)
    cluster.gangway("delete", 1)
    assert sql(url, "SELECT count(*) FROM gangway_tapes") == "0"
    until("no file is left", lambda: sql(url, "SELECT count(*) FROM gangway_files") == "0")
    cluster.start_scheduler(f"--store={url}")


@pytest.mark.parametrize(
    "damage",
    [
        "DELETE FROM gangway_jobs WHERE job = 1",
        "UPDATE gangway_jobs SET entries = replace(encode(entries, 'escape'), 'kept', 'wept')::bytea",
        "UPDATE gangway_reports SET applied = applied - 1",
    ],
)
def test_a_journal_in_postgres_with_a_missing_changed_or_stale_row_is_refused(cluster, postgres, damage):
    url = postgres.new_database()
    cluster.start_scheduler(f"--store={url}")
    cluster.start_executor("e1")
    cluster.gangway("run", "--", "echo", "kept")
    cluster.processes["scheduler"].terminate()
    cluster.processes["scheduler"].wait()
    sql(url, damage)
    scheduler = ["gangway-scheduler", "--state-dir=state", "--listen=127.0.0.1:0", f"--store={url}"]
    ran = subprocess.run(scheduler, cwd=cluster.folder, env=cluster.env, capture_output=True, text=True, timeout=30)
    assert ran.returncode == 1 and "the journal in PostgreSQL: it is damaged" in ran.stderr


@pytest.mark.parametrize("part", ["data", "index"])
def test_a_damaged_parked_shuffle_file_is_made_again(cluster, s3, part):
    bucket = s3.new_bucket()
    cluster.env |= s3.env()
    cluster.start_scheduler(f"--objects=s3://{bucket}/gw")
    cluster.start_executor("e1")
    write = {"name": "write", "run": "echo >> runs; seq 200000"}
    read = {"name": "read", "from": "write", "run": "cat", "node_selector": {"kubernetes.io/hostname": "e2"}}
    (cluster.folder / "job.json").write_text(json.dumps({"stages": [write, read]}))
    job = cluster.submit("job.json")
    until("all is written", lambda: cluster.json("status", job)["stages"][0]["succeeded"] == 1)
    cluster.gangway("drain", "--wait", "e1")
    key = sorted(s3.keys(bucket))[part == "index"]
    whole = s3.get(bucket, key)
    s3.put(bucket, key, whole.replace(b"[[0,", b"[[1,") if part == "index" else whole.replace(b"\n777\n", b"\n778\n"))
    cluster.start_executor("e2")
    assert cluster.gangway("output", job).split() == [str(number) for number in range(1, 200001)]
    assert (cluster.folder / "runs").read_text() == "\n" * 2


def test_python_never_takes_part_of_an_output_for_all_of_it(cluster):
    cluster.start_scheduler()
    cluster.start_executor("e1", "--vcores=2")
    script = "echo task $GANGWAY_TASK; [ $GANGWAY_TASK$GANGWAY_ATTEMPT != 01 ] || { echo why >&2; exit 1; }"
    with gangway.connect(cluster.access) as client:
        job = client.submit(gangway.Job(on_failure="continue").stage("a", script, tasks=2), workdir=cluster.folder)
        job.wait(check=False)
        output = job.output()
        assert next(output) == b"task 1\n"
        job.retry()
        job.wait()
        with pytest.raises(
            gangway.JobFailed, match=r"stdout ended with:\n  \| task 0\nits stderr ended with:\n  \| why"
        ):
            next(output)
        assert job.read_text() == "task 0\ntask 1\n"
        job.delete()
        with pytest.raises(gangway.NotFound, match="no longer kept"):
            job.read_text()
