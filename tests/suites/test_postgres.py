"""Standby schedulers on a real PostgreSQL."""

import gzip
import json
import os
import shutil
import signal
import subprocess
import threading
import time

import pytest
import urllib3
from conftest import ROOT, free_port, until
from servers import PASSWORD, SECRET, Relay, sql

FAILOVERS = int(os.environ.get("GANGWAY_FAILOVERS", "9"))


class Pair:
    """Two schedulers, `state` and `second`, named after their folders."""

    def __init__(self, cluster, url, *flags):
        self.cluster, self.url, self.flags = cluster, url, flags
        self.addresses = {name: f"127.0.0.1:{free_port()}" for name in ["state", "second"]}

    def start(self, name, url=None):
        command = ["gangway-scheduler", f"--state-dir={name}", f"--listen={self.addresses[name]}", *self.flags]
        self.cluster.start(name, *command, env=self.cluster.env | {"GANGWAY_STORE": url or self.url})

    def start_both(self):
        for name in self.addresses:
            self.start(name)
        access = self.cluster.access
        until("both are listed", lambda: access.exists() and "," in json.loads(access.read_text())["address"])
        self.cluster.gangway("executors")
        return self

    def leader(self):
        address = sql(self.url, "SELECT address FROM gangway_leader")
        return next(name for name, own in self.addresses.items() if own == address)


def lines(path):
    return path.read_text().split() if path.exists() else []


def on(executor):
    return f"--node-selector=kubernetes.io/hostname={executor}"


def test_failovers_under_load_lose_nothing_repeat_nothing_and_keep_the_order(cluster, postgres):
    pair = Pair(cluster, postgres.new_database()).start_both()
    for name, vcores in [("long", 2), ("queue", 1), ("busy", 1), ("probe", 1)]:
        cluster.start_executor(name, f"--vcores={vcores}")
    hold = "echo $GANGWAY_TASK >> long-starts; until [ -e done ]; do sleep 0.1; done; echo held"
    held = [cluster.submit(on("long"), *kind, "--", "sh", "-c", hold) for kind in [[], ["--gang"]]]
    until("the long tasks run", lambda: len(lines(cluster.folder / "long-starts")) == 2)
    sweep = "echo $GANGWAY_TASK >> sweep; echo $GANGWAY_TASK; [ -e done ] || sleep 0.1"
    tasks = 40 * FAILOVERS
    busy = cluster.submit(on("busy"), "-n", tasks, "--", "sh", "-c", sweep)
    acknowledged, refused, stop = [], [], threading.Event()

    def keep_submitting():
        while not stop.wait(0.1):
            step = "echo $GANGWAY_JOB >> order; [ -e done ] || sleep 0.3"
            ran = cluster.attempt("submit", on("queue"), "--gang", "--", "sh", "-c", step)
            (refused if ran.returncode else acknowledged).append(ran.stdout.strip() or ran.stderr)

    submitter, outages = threading.Thread(target=keep_submitting), {}
    submitter.start()
    try:
        for number in range(FAILOVERS):
            fault, leader = ["kill", "freeze", "database"][number % 3], pair.leader()
            began = time.monotonic()
            if fault == "kill":
                cluster.kill(leader)
            elif fault == "freeze":
                cluster.processes[leader].send_signal(signal.SIGSTOP)
            else:
                postgres.stop([signal.SIGINT, signal.SIGQUIT][number % 2])
                postgres.start()
            assert cluster.gangway("run", on("probe"), "--", "echo", number) == f"{number}\n"
            outages.setdefault(fault, []).append(time.monotonic() - began)
            if fault == "kill":
                pair.start(leader)
            elif fault == "freeze":
                assert pair.leader() != leader
                cluster.processes[leader].send_signal(signal.SIGCONT)
            progress = len(lines(cluster.folder / "order")) + 2
            until("the queue moves", lambda: len(lines(cluster.folder / "order")) >= progress)  # noqa: B023
    finally:
        stop.set()
        submitter.join()
    (cluster.folder / "done").touch()
    for job in [*held, busy, acknowledged[-1]]:
        cluster.gangway("wait", job)
    assert refused == []
    assert lines(cluster.folder / "order") == acknowledged
    assert lines(cluster.folder / "long-starts") == ["0", "0"]
    numbers = [str(task) for task in range(tasks)]
    assert sorted(lines(cluster.folder / "sweep"), key=int) == cluster.gangway("output", busy).split() == numbers
    assert {job["state"] for job in cluster.json("jobs")} == {"succeeded"}
    print("seconds until a new job had run:", {fault: round(max(all), 2) for fault, all in outages.items()})


def test_a_leader_that_is_cut_off_stands_down_and_executors_find_a_standby_that_their_file_lacks(cluster, postgres):
    relay, pair = Relay(postgres.port), Pair(cluster, postgres.new_database())
    pair.start("state", pair.url.replace(f":{postgres.port}", f":{relay.port}"))
    until("it leads", lambda: cluster.attempt("executors").returncode == 0)
    shutil.copy(cluster.folder / "state/executor.access", cluster.folder / "old.access")
    cluster.start_executor("e1", "--access=old.access")
    pair.start("second")
    until("the executor hears of it", lambda: (cluster.folder / "e1.log").read_text().count("connected to") == 2)
    relay.flowing.clear()
    assert cluster.gangway("run", "--", "echo", "on") == "on\n"
    assert pair.leader() == "second"
    relay.flowing.set()
    until("it stands by", lambda: (cluster.folder / "state.log").read_text().count("standing by") == 2)
    assert [job["state"] for job in cluster.json("jobs")] == ["succeeded"]


def test_a_write_of_an_earlier_term_is_refused_by_the_database_itself(cluster, postgres):
    pair = Pair(cluster, postgres.new_database())
    pair.start("state")
    until("it leads", lambda: cluster.attempt("executors").returncode == 0)
    sql(pair.url, "UPDATE gangway_leader SET term = term + 1, expires = 'infinity'")
    assert cluster.attempt("submit", "--", "true").returncode != 0
    assert sql(pair.url, "SELECT count(*) FROM gangway_jobs") == "0"


def test_a_standby_gives_a_stop_command_what_start_printed_on_the_leader(cluster, postgres):
    pool = {"name": "p", "provider": "command", "max_executors": 1, "idle_timeout": "500ms", "work_dir": "work"}
    pool |= {"start": "echo machine-7; exec sh", "stop": "cat >> stopped"}
    (cluster.folder / "pools.json").write_text(json.dumps({"pool": [pool]}))
    pair = Pair(cluster, postgres.new_database(), "--config=pools.json").start_both()
    job = cluster.submit("--", "sh", "-c", "touch started; until [ -e go ]; do sleep 0.05; done")
    until("the task runs", (cluster.folder / "started").exists)
    until("the database has it", lambda: sql(pair.url, "SELECT count(*) FROM gangway_receipts") == "1")
    cluster.kill(pair.leader())
    (cluster.folder / "go").touch()
    until("the launch is stopped", lambda: lines(cluster.folder / "stopped") == ["machine-7"])
    cluster.gangway("wait", job)
    cluster.until_pool_is_empty()
    assert sql(pair.url, "SELECT count(*) FROM gangway_receipts") == "0"


@pytest.mark.parametrize("with_objects", [False, True])
def test_a_standby_has_the_output_logs_and_uploads(cluster, postgres, s3, with_objects):
    bucket = s3.new_bucket()
    cluster.env |= s3.env()
    pair = Pair(cluster, postgres.new_database(), "--keep-jobs=2", *[f"--objects=s3://{bucket}/gw"] * with_objects)
    pair.start_both()
    cluster.start_executor("e1")
    first = cluster.submit("-n", 3, "--", "sh", "-c", "seq 500000; echo log-$GANGWAY_TASK >&2")
    cluster.gangway("wait", first)
    (cluster.folder / "code").write_bytes(os.urandom(9_000_000))
    second = cluster.submit(on("e2"), "--artifact=code", "--", "cmp", "code", cluster.folder / "code")
    cluster.kill(pair.leader())
    cluster.start_executor("e2")
    cluster.gangway("wait", second)
    if with_objects:
        until("the files have moved", lambda: sql(pair.url, "SELECT count(*) FROM gangway_pieces") == "0")
        assert {key.split("/")[2] for key in s3.keys(bucket)} == {"output", "uploads"}
    assert cluster.gangway("output", first) == "".join(f"{number}\n" for number in range(1, 500001)) * 3
    assert "log-2" in cluster.gangway("logs", first)
    cluster.gangway("run", "--", "true")
    outputs = "SELECT count(*) FROM gangway_files WHERE name LIKE 'output/%'"
    until("expired output is deleted", lambda: sql(pair.url, outputs) == "0")
    assert not [key for key in s3.keys(bucket) if "/output/" in key]
    kept = subprocess.check_output(["pg_dump", pair.url], text=True)
    kept += "".join(log.read_text() for log in cluster.folder.glob("*.log"))
    assert not [secret for secret in [SECRET, PASSWORD] if secret in kept or secret.encode().hex() in kept]


def test_a_cluster_moves_to_postgres_with_its_jobs_output_tokens_and_running_tasks(cluster, postgres):
    url = postgres.new_database()
    cluster.start_scheduler()
    cluster.start_executor("e1", "--vcores=1")
    cluster.gangway("run", "--", "echo", "before")
    hold = "echo started >> starts; until [ -e done ]; do sleep 0.1; done; echo held"
    running = cluster.submit("--", "sh", "-c", hold)
    until("it runs", (cluster.folder / "starts").exists)
    (cluster.folder / "code").write_text("shipped")
    queued, access = cluster.submit("--artifact=code", "--", "cat", "code"), cluster.access.read_text()
    migrate = ["migrate", "--state-dir=state", f"--store={url}"]
    assert "another scheduler is using it" in cluster.attempt(*migrate).stderr
    cluster.kill("scheduler")
    scheduler = ["gangway-scheduler", "--state-dir=state", "--listen=127.0.0.1:0"]

    def refusal(*flags):
        return subprocess.run([*scheduler, *flags], cwd=cluster.folder, env=cluster.env, capture_output=True).stderr

    assert b"gangway migrate" in refusal(f"--store={url}")
    shutil.copytree(cluster.folder / "state", cluster.folder / "copy")
    assert "Moved 3 jobs" in cluster.attempt(*migrate).stderr
    assert "holds a cluster already" in cluster.attempt("migrate", "--state-dir=copy", f"--store={url}").stderr
    # As if it had been killed before its last step.
    (cluster.folder / "state/journal.migrated").rename(cluster.folder / "state/journal.redb")
    cluster.gangway(*migrate)
    assert b"is in PostgreSQL" in refusal()
    wrong = refusal(f"--store={url.replace(PASSWORD, 'not-the-password')}")
    assert b"password authentication failed" in wrong and b"not-the-password" not in wrong
    for folder in ["output", "uploads"]:
        shutil.rmtree(cluster.folder / "state" / folder)
    cluster.start_scheduler(f"--store={url}")
    (cluster.folder / "done").touch()
    assert [cluster.gangway("output", job) for job in [1, running, queued]] == ["before\n", "held\n", "shipped"]
    assert lines(cluster.folder / "starts") == ["started"]
    assert cluster.access.read_text() == access


def metric(cluster, address, name):
    access = json.loads(cluster.access.read_text())
    (host, port), headers = address.split(":"), {"authorization": f"Bearer {access['token']}"}
    pool = urllib3.HTTPSConnectionPool(host, int(port), ca_cert_data=access["ca"])
    page = pool.request("GET", "/metrics", headers=headers).data.decode()
    return int(next(line.split()[1] for line in page.splitlines() if line.startswith(f"gangway_{name} ")))


def test_a_job_that_makes_the_core_panic_costs_neither_the_leader_nor_its_standby(cluster, postgres):
    """Only a debug build has the trap."""
    cluster.env["GANGWAY_TEST_TRAP"] = str(cluster.folder / "trap")
    pair = Pair(cluster, postgres.new_database()).start_both()
    cluster.start_executor("e1", "--vcores=2")
    held = cluster.submit("--", "sh", "-c", "echo started >> starts; until [ -e done ]; do sleep 0.1; done; echo held")
    until("it runs", (cluster.folder / "starts").exists)
    leader, term = pair.leader(), sql(pair.url, "SELECT term FROM gangway_leader")
    (cluster.folder / "trap").write_text("Started")
    job = cluster.submit("--env=TRAPPED=yes", "--", "true")
    assert "it was set aside" in cluster.attempt("wait", job).stderr
    assert sql(pair.url, "SELECT term FROM gangway_leader") == term
    assert [metric(cluster, pair.addresses[leader], name) for name in ["panics_total", "jobs_set_aside"]] == [2, 1]
    cluster.kill(leader)
    assert "it was set aside" in cluster.attempt("wait", job).stderr
    standby = pair.addresses[pair.leader()]
    assert [metric(cluster, standby, name) for name in ["panics_total", "jobs_set_aside"]] == [0, 1]
    (cluster.folder / "done").touch()
    assert cluster.gangway("output", held) == "held\n" and lines(cluster.folder / "starts") == ["started"]


def restored(postgres, dump):
    """Never make these dumps again: they stand for what users have stored. Only their secrets were taken out."""
    url = postgres.new_database()
    restore = ["psql", url, "--no-psqlrc", "--quiet", "--set=ON_ERROR_STOP=1"]
    subprocess.run([*restore, "--file", ROOT / "tests/stored" / dump], check=True)
    return url


def test_a_database_of_format_3_opens_whole(cluster, postgres):
    cluster.start_scheduler(f"--store={restored(postgres, 'format-3.sql')}", "--retention=99y")
    assert cluster.gangway("output", 1) == "one\ntwo\n" * 2
    assert cluster.gangway("logs", 1) == "[sh 0] one\n[sh 1] one\n[sh 0] two\n[sh 1] two\n"
    assert "| oops" in cluster.attempt("wait", 2).stderr
    assert "was deleted here" in cluster.attempt("output", 3, "--live").stdout
    assert cluster.gangway("logs", 4) == "running\n"


def test_a_database_of_format_2_opens_whole(cluster, postgres):
    url = restored(postgres, "format-2.sql")
    cluster.start_scheduler(f"--store={url}", "--retention=99y")
    assert cluster.json("executors")[0]["taints"] == ["spot=yes:NoSchedule"]
    assert [cluster.gangway(what, 1) for what in ["output", "logs"]] == ["out\n", "log\n"]
    failed = cluster.attempt("output", 2)
    assert failed.stdout == "kept\n" and "none matches no file" in failed.stderr
    # Nothing starts until the stored executor has been given up.
    cluster.start_scheduler(f"--store={url}", "--retention=99y", "--executor-timeout=3s")
    cluster.start_executor("e1", "--label=zone=b")
    assert cluster.gangway("output", 3) == "shipped"


def migrated(cluster, postgres, name):
    """Moves a folder of `tests/stored` to a new database, and starts a scheduler there."""
    stored, state, url = ROOT / "tests/stored" / name, cluster.folder / "state", postgres.new_database()
    (state / "output").mkdir(parents=True)
    (state / "journal.redb").write_bytes(gzip.decompress((stored / "journal.redb.gz").read_bytes()))
    shutil.copy(stored / "00000000", state / "output")
    cluster.gangway("migrate", "--state-dir=state", f"--store={url}")
    shutil.rmtree(state / "output")
    cluster.start_scheduler(f"--store={url}", "--retention=99y")


def test_a_folder_of_format_1_moves_to_postgres_whole(cluster, postgres):
    """No database was ever written in format 1, so this is the only way for its entries to get into one."""
    migrated(cluster, postgres, "format-1")
    assert [cluster.gangway(what, 1) for what in ["output", "logs"]] == ["3\n", "[b 0] note\n"]
    assert "exited with code 7 (executor e1, attempt 2)" in cluster.attempt("wait", 2).stderr
    cluster.start_executor("e1", "--vcores=2")
    assert cluster.gangway("output", 3) == "later\nlater\n"


def test_a_crashed_folder_of_format_1_moves_with_its_executor_and_its_resolved_input(cluster, postgres):
    migrated(cluster, postgres, "format-1-crashed")
    assert [(old["name"], old["vcores"]) for old in cluster.json("executors")] == [("old", 3)]
    assert cluster.gangway("output", 1) == "a\nb\n"


def test_a_folder_of_format_2_moves_to_postgres_whole(cluster, postgres):
    migrated(cluster, postgres, "format-2")
    assert cluster.json("executors")[0]["taints"] == ["spot=yes:NoSchedule"]
    assert cluster.gangway("output", 1) == "k,v\n1,a\n"
    assert cluster.gangway("logs", 2, "--item=y") == "y\n"
    assert "(item y) of stage `sweep` exited with code 1" in cluster.attempt("wait", 2).stderr


def test_the_cluster_tests_pass_on_postgres(postgres):
    """Those of failures and stored results, but for two that are written for the embedded store's folder."""
    tests = [
        "cargo",
        "test",
        "--test",
        "cluster",
        "--",
        "--test-threads=3",
        "failures::",
        "results::",
        "artifacts::",
        "handover::",
        "panics::",
    ]
    tests += ["--skip=a_folder_is_uploaded", "--skip=under_a_low_descriptor_limit"]
    subprocess.run(tests, cwd=ROOT, env=os.environ | {"GANGWAY_TEST_STORE": postgres.url}, check=True)
