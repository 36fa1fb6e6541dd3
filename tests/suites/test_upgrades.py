"""Work goes on through upgrades: between two real builds, and with PyTorch, MPICH and S3."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
from conftest import BINARIES, ROOT, Cluster, until
from servers import S3
from test_examples import check_ranks, compile_mpi

PROGRAMS = ["gangway-scheduler", "gangway-executor"]
EXECUTORS = ["e1", "e2"]
NEXT_VERSION = "0.99.0"
FIELD = "#[prost(uint32, tag = 900)] pub added: u32,"

# The next version adds a field to what the scheduler sends, to what an executor sends, to what a keeper sends, and to
# the state that crosses a restart. Each entry is a file, some text in it, and what goes after that text.
ADDITIONS = [
    ("proto/gangway/executor/v1/control.proto", "message Welcome {", "uint32 added = 900;"),
    ("proto/src/session.rs", "=> down::Kind::Welcome(wire::Welcome {", "added: 7,"),
    ("proto/src/session.rs", "Some(down::Kind::Welcome(wire::Welcome {", "added: _,"),
    ("proto/gangway/executor/v1/hello.proto", "message Hello {", "uint32 added = 900;"),
    ("proto/src/convert/hello.rs", "        wire::Hello {", "added: 7,"),
    ("proto/src/convert/hello.rs", "let wire::Hello {", "added: _,"),
    ("executor/src/sandbox/wire.rs", "pub struct Exit {", FIELD),
    ("executor/src/sandbox/wire.rs", "handling.into());\n        Exit {", "added: 7,"),
    ("executor/src/sandbox/wire.rs", "let Exit {", "added: _,"),
    ("executor/src/saved/messages.rs", "pub struct Life {", FIELD),
    ("executor/src/life.rs", "let life = saved::Life {", "added: 7,"),
    ("executor/src/life.rs", "let saved::Life {", "added,"),
    ("executor/src/life.rs", "tracing::info!(", "added,"),
]

# Rank 0 sends numbers over one connection until `done` is there, and rank 1 returns each.
PING_PONG = """#!/usr/bin/env python3
import itertools, os, socket, time
address, leads = (os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])), os.environ["RANK"] == "0"
peer = socket.create_server(address).accept()[0] if leads else None
while not peer:
    try:
        peer = socket.create_connection(address)
    except ConnectionRefusedError:
        time.sleep(0.05)
lines = peer.makefile()
open("started", "a").write("rank\\n")
for count in itertools.count():
    if leads and not os.path.exists("done"):
        peer.sendall(b"%d\\n" % count)
    elif leads:
        break
    if not (line := lines.readline()):
        break
    if not leads:
        peer.sendall(line.encode())
    print(line, end="", flush=True)
    time.sleep(0.01)
open("total-" + os.environ["RANK"], "w").write(str(count))
"""
COUNTER = """echo task >> started
n=0; until [ -e done ]; do echo $n; n=$((n + 1)); sleep 0.02; done; echo $n > total-$GANGWAY_ITEM"""


@pytest.fixture
def next_build(tmp_path: Path) -> Path:
    """It shares the built dependencies. Its other version keeps its own crates from replacing the checkout's."""
    tree, target = tmp_path / "tree", tmp_path / "target"
    shutil.copytree(ROOT, tree, ignore=shutil.ignore_patterns(".*", "target", "__pycache__"))
    metadata = json.loads(subprocess.check_output(["cargo", "metadata", "--no-deps", "--format-version=1"], cwd=ROOT))
    manifest, version = tree / "Cargo.toml", metadata["packages"][0]["version"]
    manifest.write_text(manifest.read_text().replace(f'version = "{version}"', f'version = "{NEXT_VERSION}"'))
    for file, place, addition in ADDITIONS:
        text = (tree / file).read_text()
        assert text.count(place) == 1, f"{file} no longer has one `{place}`; mend ADDITIONS"
        (tree / file).write_text(text.replace(place, place + addition))
    folders = [f"--target-dir={target}", f"--config=build.build-dir={json.dumps(metadata['build_directory'])}"]
    programs = [f"--bin={program}" for program in PROGRAMS]
    subprocess.run(["cargo", "build", "--quiet", "--offline", *folders, *programs], cwd=tree, check=True)
    return target / "debug"


def install(cluster: Cluster, build: Path) -> None:
    for program in PROGRAMS:
        (cluster.folder / "next").symlink_to(build / program)
        (cluster.folder / "next").replace(cluster.folder / "installed" / program)


@pytest.fixture
def installed(cluster: Cluster) -> Cluster:
    (cluster.folder / "installed").mkdir()
    install(cluster, BINARIES)
    cluster.env["PATH"] = f"{cluster.folder / 'installed'}:{cluster.env['PATH']}"
    return cluster


def start(cluster: Cluster) -> None:
    cluster.start_scheduler()
    for name in EXECUTORS:
        cluster.start_executor(name, "--vcores=2")


def until_lines(file: Path, count: int) -> None:
    until(f"{file.name} has {count} lines", lambda: file.exists() and file.read_text().count("\n") >= count)


def submit(cluster: Cluster, **stage: object) -> str:
    (cluster.folder / "job.json").write_text(json.dumps({"stages": [{"name": "only", **stage}]}))
    return str(cluster.submit("job.json"))


def assert_first_attempts(cluster: Cluster, job: str) -> None:
    assert {task["attempts"] for task in cluster.json("status", job, "--tasks")["tasks"]} == {1}


def restart_until_it_ends(cluster: Cluster, job: str) -> None:
    def restart() -> object:
        cluster.gangway("restart", "--all")
        return cluster.json("status", job)["finished_at"]

    until("the job ends", restart)
    assert_first_attempts(cluster, job)


def test_a_gang_and_a_sweep_live_through_an_upgrade_and_its_rollback(installed: Cluster, next_build: Path) -> None:
    cluster, folder = installed, installed.folder
    start(cluster)
    first_version = cluster.json("executors")[0]["version"]
    gang = submit(cluster, gang=True, tasks=2, tasks_per_executor=1, run=PING_PONG)
    until_lines(folder / "started", 2)
    early = submit(cluster, each=["a"], run=COUNTER)
    until_lines(folder / "started", 3)

    def restart_executors(build: Path, version: str) -> None:
        cluster.gangway("restart", "--all")
        assert {executor["version"] for executor in cluster.json("executors")} == {version}
        for name in EXECUTORS:
            assert Path(f"/proc/{cluster.processes[name].pid}/exe").samefile(build / "gangway-executor")

    install(cluster, next_build)
    cluster.start_scheduler()
    assert cluster.gangway("run", "--", "echo", "mixed") == "mixed\n"
    restart_executors(next_build, NEXT_VERSION)
    restart_executors(next_build, NEXT_VERSION)
    log = (folder / "e1.log").read_text()
    assert log.index("added=0") < log.index("added=7")
    # Its first task gets a keeper of the next version, which the first version then has to go on with.
    late = submit(cluster, each=["b", "c", "d"], run=COUNTER)
    until_lines(folder / "started", 4)

    install(cluster, BINARIES)
    restart_executors(BINARIES, first_version)
    cluster.start_scheduler()
    (folder / "done").touch()
    for job, names in [(gang, "01"), (early, "a"), (late, "bcd")]:
        output = cluster.gangway("output", job)
        totals = [int((folder / f"total-{name}").read_text()) for name in names]
        assert totals[0] > 0 and output == "".join(f"{number}\n" for total in totals for number in range(total))
        assert_first_attempts(cluster, job)


def test_torchrun_trains_while_its_executors_restart(cluster: Cluster) -> None:
    start(cluster)
    job = cluster.submit(cluster.example("training") / "torchrun.yaml")
    restart_until_it_ends(cluster, job)
    check_ranks(cluster.gangway("output", job), "y = 3.00a -2.00b +1.00")


def test_an_mpi_program_goes_on_between_its_barriers(cluster: Cluster) -> None:
    start(cluster)
    folder = cluster.example("mpi")
    wait = f"echo >> {folder}/started; until [ -e {folder}/go ]; do sleep 0.05; done"
    source = (folder / "allreduce.c").read_text()
    (folder / "allreduce.c").write_text(source.replace("MPI_Allreduce", f'system("{wait}"); MPI_Allreduce'))
    compile_mpi(folder)
    job = cluster.submit(folder / "job.yaml")
    until_lines(folder / "started", 4)
    cluster.gangway("restart", "--all")
    (folder / "go").touch()
    restart_until_it_ends(cluster, job)
    check_ranks(cluster.gangway("output", job), "pi = 3.14159265")


def test_a_task_goes_on_reading_one_object_and_uploading_another(cluster: Cluster, s3: S3) -> None:
    cluster.env |= s3.env()
    bucket, data = s3.new_bucket(), b"".join(b"%d\n" % number for number in range(4_000_000))
    s3.put(bucket, "in", data)
    start(cluster)
    # Before the first part of the upload, and after it.
    script = """for step in 1 2; do
        head -c 6000001; echo >> started; until [ -e go$step ]; do sleep 0.05; done
    done; cat"""
    job = submit(cluster, input=f"s3://{bucket}/in", output=f"s3://{bucket}/out", run=script)
    for step in [1, 2]:
        until_lines(cluster.folder / "started", step)
        cluster.gangway("restart", "--all")
        (cluster.folder / f"go{step}").touch()
    cluster.gangway("wait", job)
    assert_first_attempts(cluster, job)
    assert s3.get(bucket, "out/part-00000") == data and not s3.unfinished_uploads(bucket)
