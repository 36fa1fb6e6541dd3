"""The Python client, against a real cluster."""

import re
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import pytest
from conftest import ROOT, until
from test_postgres import Pair

sys.path.insert(0, str(ROOT / "python"))
import gangway  # noqa: E402
from gangway.v1 import scheduler_pb2 as v1  # noqa: E402

WAIT = "until [ -e go ]; do sleep 0.05; done"


@pytest.fixture
def client(cluster, monkeypatch):
    monkeypatch.chdir(cluster.folder)
    cluster.start_scheduler()
    cluster.start_executor("e1", "--vcores=2")
    with gangway.connect(cluster.access) as client:
        yield client


def test_the_readme_runs_on_the_cluster_of_gangway_up(cluster, monkeypatch, capsys):
    cluster.start("up", "gangway", "up", "--listen=127.0.0.1:0")
    until("it is up", lambda: "Gangway is up" in (cluster.folder / "up.log").read_text())
    monkeypatch.setenv("XDG_STATE_HOME", cluster.env["XDG_STATE_HOME"])
    exec(re.search("```python(.*?)```", (ROOT / "python/README.md").read_text(), re.S)[1], {})
    assert capsys.readouterr().out.endswith("1\n4\n9\n16\n25\n")
    cluster.kill("up")
    with pytest.raises(gangway.AccessError, match="gangway up"):
        gangway.connect()


def test_values_and_files_arrive_as_they_were_given(client):
    Path("code/.git").mkdir(parents=True)
    Path("code/inner").write_text("shipped")
    Path("code/.gitignore").write_bytes(b"\xef\xbb\xbf*.key\r\n# caf\xe9\r\nodd\\\r\nbuild/\r\ninn*\r\n!inner\r\n")
    Path(".gitignore").write_text("code/\n")
    Path("code/build").mkdir()
    for name in ["empty", "code/private.key", "code/build/out"]:
        Path(name).touch()
    words = ["", "007", "1e3", "null", "~", "true", "a: b # c", "$HOME", "line\nbreak\x7f\u2028", "é🚢"]
    job = gangway.Job(defaults={"time_limit": timedelta(minutes=1), "artifacts": [Path("code"), {"uri": "empty"}]})
    job.stage("words", ["printf", "%s|", *words]).stage("items", ["printenv", "GANGWAY_ITEM"], each=range(2))
    job.stage("files", "ls -A code; cat code/inner empty")
    assert client.submit(job).read_text() == "|".join(words) + "|0\n1\ninner\nshipped"


def test_errors_arrive_in_the_schedulers_words(client, cluster):
    with pytest.raises(gangway.InvalidJob, match="`taks`.*`tasks`"):
        client.submit(gangway.Job().stage("a", "true", taks=2))
    with pytest.raises(gangway.InvalidJob, match=r"missing or null.*stages\[1\]\.env\.X"):
        client.submit(gangway.Job().stage("a", "true").stage("b", "true", env={"X": None}))
    Path("bad.yaml").write_bytes(b"\xef\xbb\xbfstages:\r\n  - name: a\r\n    run: x\r\n    from: nowhere\r\n")
    with pytest.raises(gangway.InvalidJob, match="bad.yaml:4: .*nowhere"):
        client.submit_file("bad.yaml")
    with pytest.raises(gangway.NotFound, match="there is no job 99"):
        client.job(99).status()
    job = client.submit(gangway.Job().stage("a", "echo oops >&2; test -e go"))
    with pytest.raises(gangway.JobFailed, match="exited with code 1"):
        job.read_text()
    assert [(chunk.stage, chunk.data) for chunk in job.logs(failed=True)] == [("a", b"oops\n")]
    assert [task.exit_code for task in job.tasks(failed=True)] == [1]
    Path("go").touch()
    job.retry()
    assert job.wait().state == v1.JOB_STATE_SUCCEEDED
    with pytest.raises(gangway.AccessError, match="client.access"):
        gangway.connect(cluster.access.with_name("executor.access")).jobs()
    cluster.kill("scheduler")
    with pytest.raises(gangway.Unreachable, match="cannot reach the scheduler"):
        gangway.connect(cluster.access).jobs()


def test_why_timeouts_keys_and_cancel(client):
    wide = gangway.Job().stage("wide", "true", tasks=3, gang=True)
    job = client.submit(wide, key="once")
    assert client.submit(wide, key="once").id == job.id
    assert [wait.reason for wait in job.why()] == [v1.WAIT_REASON_IMPOSSIBLE]
    with pytest.raises(TimeoutError):
        job.wait(timeout=timedelta(milliseconds=100))
    job.cancel()
    with pytest.raises(gangway.JobFailed, match="was cancelled"):
        job.wait()
    assert client.jobs(active=True) == []


def test_retry_takes_new_limits(client):
    job = client.submit(gangway.Job().stage("a", "false", memory="50MiB", time_limit="1m"))
    for limits, expected in [
        ({"memory": "64MiB", "time_limit": "2m"}, (64 << 20, 120)),
        ({"memory": 80 << 20, "time_limit": timedelta(minutes=3)}, (80 << 20, 180)),
        ({"time_limit": 200}, (80 << 20, 200)),
    ]:
        job.wait(check=False)
        job.retry(**limits)
        [stage] = job.wait(check=False).stages
        assert (stage.memory_bytes, stage.time_limit_seconds) == expected
    with pytest.raises(gangway.Error, match="is not a size"):
        job.retry(memory="64")


def test_threads_share_a_client(client):
    with ThreadPoolExecutor(8) as pool:
        outputs = pool.map(lambda n: client.submit(gangway.Job().stage("a", f"echo {n}")).read_text(), range(40))
        assert list(outputs) == [f"{n}\n" for n in range(40)]


def check_stream_through(client, fault):
    stage = f"if [ $GANGWAY_TASK = 1 ]; then {WAIT}; fi; seq 400000"
    output = client.submit(gangway.Job().stage("a", stage, tasks=2)).output()
    first = next(output)
    fault()
    Path("go").touch()
    assert first + b"".join(output) == b"".join(b"%d\n" % number for number in range(1, 400001)) * 2
    Path("go").unlink()


def test_output_goes_on_through_a_restart(client, cluster):
    check_stream_through(client, cluster.start_scheduler)


def test_output_goes_on_through_failovers(cluster, postgres, monkeypatch):
    monkeypatch.chdir(cluster.folder)
    pair = Pair(cluster, postgres.new_database()).start_both()
    cluster.start_executor("e1")
    with gangway.connect(cluster.access) as client:
        frozen = cluster.processes[pair.leader()]
        check_stream_through(client, lambda: frozen.send_signal(signal.SIGSTOP))
        frozen.send_signal(signal.SIGCONT)
        check_stream_through(client, lambda: cluster.kill(pair.leader()))


def test_it_keeps_in_step_with_the_api():
    definition = (ROOT / "proto/gangway/v1/scheduler.proto").read_text()
    messages, enums = v1.DESCRIPTOR.message_types_by_name.values(), v1.DESCRIPTOR.enum_types_by_name.values()
    generated = [(field.name, str(field.number)) for message in messages for field in message.fields]
    generated += [(value.name, str(value.number)) for enum in enums for value in enum.values]
    assert sorted(generated) == sorted(re.findall(r"(\w+) = (\d+);", definition)), "run python/generate.sh"
