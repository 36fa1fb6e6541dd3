"""Input, output, artifacts and shuffle files on a real S3 server."""

import gzip
import io
import json
import os
import re
import tarfile
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from conftest import until
from servers import KEY, SECRET, Relay

MEGABYTES = int(os.environ.get("GANGWAY_S3_MEGABYTES", "160"))
WAIT = "until [ -e go ]; do sleep 0.05; done"
WAITING = {"name": "wait", "run": WAIT}


@pytest.fixture
def bucket(cluster, s3):
    cluster.env |= s3.env()
    return s3.new_bucket()


def job(cluster, *stages):
    (cluster.folder / "job.json").write_text(json.dumps({"stages": stages}))
    return "job.json"


def start(cluster, *flags):
    cluster.start_scheduler(*flags)
    cluster.start_executor("e1", "--vcores=2")


def test_globs_go_through_many_pages_and_every_record_is_read_once(cluster, s3, bucket):
    keys = [f"in/day={number % 3}/a b{number:04}.txt" for number in range(1100)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda key: s3.put(bucket, key, key.encode()), keys))
    s3.put(bucket, "in/day=0/.hidden.txt", b"no")
    s3.put(bucket, "in/day=0/deeper/other.txt", b"no")
    start(cluster)
    read = cluster.gangway("run", "-n", 4, f"--input=s3://{bucket}/in/*/*.txt", "--", "cat")
    assert read.splitlines() == sorted(keys)
    items = cluster.gangway("run", f"--each-glob=s3://{bucket}/in/*", "--", "printenv", "GANGWAY_ITEM")
    assert items.split() == [f"s3://{bucket}/in/day={day}" for day in range(3)]
    items = cluster.gangway("run", f"--each-glob=s3://{bucket}/i*/day=*", "--", "printenv", "GANGWAY_ITEM")
    assert items.split() == [f"s3://{bucket}/in/day={day}" for day in range(3)]
    for key, body in [("marked/d/", b""), ("marked/d/b", b"b\n"), ("marked/empty", b"")]:
        s3.put(bucket, key, body)
    assert cluster.gangway("run", f"--input=s3://{bucket}/marked/**", "--", "cat") == "b\n"
    for pattern, cause in [("in", "add /*"), ("in/*.csv", "matches no object"), ("a//b", "`//`")]:
        assert cause in cluster.attempt("run", f"--input=s3://{bucket}/{pattern}", "--", "cat").stderr


def test_one_object_is_cut_among_tasks_as_a_file_is(cluster, s3, bucket):
    rows = "".join(f'{number},"two\r\nlines"\r\n' for number in range(200_000))
    table = f"\ufeffid,text\r\n{rows}".encode()
    start(cluster)
    for name, content, records in [
        ("t.csv", table, "csv"),
        ("t.gz", gzip.compress(table), "csv"),
        ("t", table, "lines"),
    ]:
        s3.put(bucket, name, content)
        (cluster.folder / name).write_bytes(content)
        stage = {"name": "read", "tasks": 5, "records": records, "run": "cksum"}
        sums = [
            cluster.gangway("run", job(cluster, stage | {"input": path})) for path in [name, f"s3://{bucket}/{name}"]
        ]
        assert sums[0] == sums[1] and len(set(sums[0].splitlines())) == 5


@pytest.mark.parametrize("versioned", [False, True])
def test_an_object_that_is_replaced_is_read_as_it_was_or_not_at_all(cluster, s3, bucket, versioned):
    if versioned:
        s3.client.put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": "Enabled"})
    s3.put(bucket, "data", b"old1\nold2\n")
    start(cluster)
    stage = {"name": "read", "tasks": 2, "max_parallel": 1, "input": f"s3://{bucket}/data"}
    number = cluster.submit(job(cluster, stage | {"run": f"cat; touch read; {WAIT}"}))
    until("the first task has read", (cluster.folder / "read").exists)
    s3.put(bucket, "data", b"new1\nnew2\n")
    (cluster.folder / "go").touch()
    ended = cluster.attempt("wait", number)
    if versioned:
        assert cluster.gangway("output", number) == "old1\nold2\n"
    else:
        assert ended.returncode != 0 and "it has changed" in ended.stderr


def test_output_is_whole_or_absent_and_leaves_no_upload_behind(cluster, s3, bucket):
    start(cluster)
    write = {"name": "write", "output": f"s3://{bucket}/out/", "run": "seq 3000000; exit 1"}
    assert cluster.attempt("run", job(cluster, write)).returncode != 0
    until("the upload is taken back", lambda: s3.keys(bucket) == ["out/.gangway-claim"])
    assert s3.unfinished_uploads(bucket) == []
    write |= {"run": "seq 3000000", "tasks": 2}
    cluster.gangway("run", job(cluster, write))
    assert s3.keys(bucket) == ["out/_manifest.json", "out/part-00000", "out/part-00001"]
    assert s3.get(bucket, "out/part-00001").split() == [b"%d" % number for number in range(1, 3000001)]
    assert "not empty" in cluster.attempt("run", job(cluster, write)).stderr
    write |= {"overwrite": True, "tasks": 1, "run": "true"}
    assert "the job reads it" in cluster.attempt("run", job(cluster, write | {"input": f"s3://{bucket}/out/*"})).stderr
    other = {"name": "other", "each": {"lines": f"s3://{bucket}/out/part-00000"}, "run": "true"}
    assert "the job reads it" in cluster.attempt("run", job(cluster, write, other | {"after": "wait"}, WAITING)).stderr
    cluster.gangway("run", job(cluster, write))
    assert json.loads(s3.get(bucket, "out/_manifest.json"))["files"] == [{"name": "part-00000", "bytes": 0}]
    assert s3.keys(bucket) == ["out/_manifest.json", "out/part-00000"]


def test_a_glob_refuses_output_that_is_unfinished_or_cut(cluster, s3, bucket):
    start(cluster)
    out = f"s3://{bucket}/out"
    script = "[ $GANGWAY_TASK = 0 -o -e ok ] && echo $GANGWAY_TASK"
    cluster.attempt("run", "-n2", "--on-failure=continue", f"--output={out}", "--", "sh", "-c", script)
    read = ("run", f"--input={out}/*", "--", "cat")
    assert "has not succeeded" in cluster.attempt(*read).stderr
    (cluster.folder / "ok").touch()
    cluster.gangway("retry", "1")
    cluster.gangway("wait", "1")
    assert cluster.gangway(*read) == "0\n1\n"
    s3.put(bucket, "out/part-00001", b"1")
    assert "and it has 1" in cluster.attempt(*read).stderr
    assert "and it has 1" in cluster.attempt("run", f"--each-glob={out}/*", "--", "true").stderr


def test_artifacts_and_credentials(cluster, s3, bucket):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        tar.add(__file__, "inner.py")
    s3.put(bucket, "my code.tgz", archive.getvalue())
    fetch = ["run", f"--artifact=s3://{bucket}/my code.tgz", "--", "cat", "inner.py"]
    cluster.env["AWS_SECRET_ACCESS_KEY"] = "a-wrong-secret"
    start(cluster)
    refused = cluster.attempt(*fetch).stderr
    assert "refuses this machine's credentials" in refused and KEY not in refused
    inline = cluster.attempt("run", f"--input=s3://{KEY}:{SECRET}@{bucket}/x", "--", "cat").stderr
    assert "from the environment" in inline and SECRET not in inline
    # With the wrong keys gone, the profile's are the only ones, and they are local too.
    profile = f"\ufeff[team]\r\naws_access_key_id = {KEY}\r\n\r\naws_secret_access_key={SECRET}\r\n"
    (cluster.folder / "credentials").write_text(profile.replace(SECRET, "an-expired-secret"))
    del cluster.env["AWS_ACCESS_KEY_ID"], cluster.env["AWS_SECRET_ACCESS_KEY"]
    cluster.env |= {"AWS_PROFILE": "team", "AWS_SHARED_CREDENTIALS_FILE": str(cluster.folder / "credentials")}
    cluster.start_executor("e1")
    until("the executor is back", lambda: cluster.json("executors")[0]["state"] == "ready")
    assert "refuses this machine's credentials" in cluster.attempt(*fetch).stderr
    (cluster.folder / "credentials").write_text(profile)
    assert cluster.gangway(*fetch) == Path(__file__).read_text()
    s3.put(bucket, "large", b"0123456789" * 3_000_000)
    counted = cluster.gangway("run", f"--artifact=s3://{bucket}/large", "--", "sh", "-c", "fold -w10 large | uniq -c")
    assert counted.split() == ["3000000", "0123456789"]
    assert SECRET.encode() not in (cluster.folder / "state/journal.redb").read_bytes()


def test_an_executor_with_no_peer_parks_its_shuffle_files(cluster, s3, bucket):
    start(cluster, f"--objects=s3://{bucket}/gw")
    write = {"name": "write", "tasks": 3, "run": "echo ran >> runs; seq $GANGWAY_TASK 3 2999999"}
    read = {"name": "read", "from": "write", "partition": "hash", "tasks": 2, "run": "cat"}
    number = cluster.submit(job(cluster, write, read | {"node_selector": {"kubernetes.io/hostname": "e2"}}))
    until("all is written", lambda: cluster.json("status", number)["stages"][0]["succeeded"] == 3)
    cluster.gangway("drain", "--wait", "e1")
    cluster.processes["e1"].terminate()
    cluster.processes["e1"].wait()
    cluster.start_scheduler(f"--objects=s3://{bucket}/gw")
    cluster.start_executor("e2")
    assert sorted(map(int, cluster.gangway("output", number).split())) == list(range(3000000))
    assert (cluster.folder / "runs").read_text() == "ran\n" * 3
    until("the parked files are deleted", lambda: s3.keys(bucket) == [])


def test_a_large_shuffle_is_right_through_a_killed_executor_and_a_failing_store(cluster, s3, bucket):
    expected = [0, 0]

    def tally(sums, data):
        records = data.splitlines()
        sums[0] += len(records)
        sums[1] += sum(map(zlib.crc32, records))
        return records

    for index in range(4):
        content = b"".join(b"%d\t%0990d\n" % (row % 997, row * 4 + index) for row in range(MEGABYTES * 252))
        tally(expected, content)
        s3.put(bucket, f"in/{index}", content)
    relay = Relay(s3.port)
    cluster.env |= s3.env(relay.port)
    cluster.start_scheduler("--executor-timeout=10s")
    for name in ["e1", "e2"]:
        cluster.start_executor(name, "--vcores=2")

    def fail_for_a_while():
        relay.failing, relay.refused = True, 0
        until("requests have been refused", lambda: relay.refused >= 8)
        relay.failing = False

    read = {"name": "read", "tasks": 16, "input": f"s3://{bucket}/in/*", "run": "cat"}
    write = {"name": "write", "tasks": 8, "from": "read", "partition": "hash", "key": "1", "run": f"cat; {WAIT}"}
    began, number = time.monotonic(), cluster.submit(job(cluster, read, write | {"output": f"s3://{bucket}/out"}))
    until("reading is under way", lambda: cluster.json("status", number)["stages"][0]["succeeded"] >= 1)
    fail_for_a_while()
    until("both executors are uploading", lambda: len(s3.unfinished_uploads(bucket)) == 4)
    cluster.start_executor("e1", "--vcores=2")
    (cluster.folder / "go").touch()
    fail_for_a_while()
    cluster.gangway("wait", number)
    seconds, found, seen = time.monotonic() - began, [0, 0], set()
    parts = [f"out/part-{index:05}" for index in range(8)]
    assert s3.keys(bucket, "out/") == ["out/_manifest.json", *parts]
    for part in parts:
        keys = {record.partition(b"\t")[0] for record in tally(found, s3.get(bucket, part))}
        assert not keys & seen
        seen |= keys
    assert found == expected
    assert s3.unfinished_uploads(bucket) == []
    status = Path(f"/proc/{cluster.processes['e2'].pid}/status").read_text()
    peak = int(re.search(r"VmHWM:\s*(\d+)", status)[1]) >> 10
    print(f"{MEGABYTES} MB in {seconds:.0f} s, with an executor at {peak} MiB")
    assert peak < 300
