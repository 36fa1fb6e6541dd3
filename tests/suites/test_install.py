"""What is installed works outside the checkout."""

import json
import os
import re
import subprocess
import sys
import tarfile

import jsonschema
import pytest
import yaml
from conftest import BINARIES, ROOT, until


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout.strip()


def test_the_wheel_runs_a_job(cluster):
    run(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", cluster.folder, ROOT / "python")
    run(sys.executable, "-m", "venv", cluster.folder / "venv")
    run(cluster.folder / "venv/bin/pip", "install", "--quiet", *cluster.folder.glob("*.whl"))
    cluster.start_scheduler()
    cluster.start_executor("e1")
    program = "import gangway as g; print(g.connect().submit(g.Job().stage('a', 'echo hi')).read_text())"
    env = cluster.env | {"GANGWAY_ACCESS": str(cluster.access)}
    assert run(cluster.folder / "venv/bin/python", "-c", program, cwd=cluster.folder, env=env) == "hi"
    assert list(cluster.folder.glob("venv/lib/*/site-packages/gangway/py.typed"))


def test_the_release_archive_runs_a_job_and_serves_as_executor_uri(cluster):
    archive = run(ROOT / "deploy/archive.sh", cluster.folder, env=os.environ | {"GANGWAY_BINARIES": str(BINARIES)})
    with tarfile.open(archive) as packed:
        packed.extractall(cluster.folder / "unpacked", filter="data")
    programs = next(cluster.folder.glob("unpacked/*/bin"))
    cluster.env |= {"PATH": f"{programs}:/usr/bin:/bin", "XDG_CACHE_HOME": str(cluster.folder / "cache")}
    assert run("gangway", "run", "--", "echo", "hi", env=cluster.env, cwd=cluster.folder) == "hi"
    digest = (cluster.folder / f"{archive}.sha256").read_text().split()[0]
    pool = {"name": "p", "provider": "local", "max_executors": 1, "executor_uri": f"file://{archive}"}
    (cluster.folder / "config.json").write_text(json.dumps({"pool": [pool | {"executor_sha256": digest}]}))
    cluster.start_scheduler("--config=config.json")
    assert cluster.gangway("run", "--", "echo", "pooled") == "pooled\n"
    assert (cluster.folder / "cache/gangway/executors" / digest).exists()
    cluster.gangway("drain", "--wait", cluster.json("executors")[0]["name"])
    cluster.until_pool_is_empty()


@pytest.mark.skipif("GANGWAY_TEST_CARGO_INSTALL" not in os.environ, reason="it is a whole release build")
def test_cargo_installs_from_git(cluster):
    target = f"--target-dir={ROOT / 'target'}"
    run("cargo", "install", "--locked", f"--git=file://{ROOT}", "gangway-cli", "--root=.", target, cwd=cluster.folder)
    cluster.env["PATH"] = f"{cluster.folder / 'bin'}:/usr/bin:/bin"
    cluster.start_scheduler()
    cluster.start_executor("e1")
    assert cluster.gangway("run", "--", "echo", "hi") == "hi\n"


def test_the_schema_takes_the_examples_and_refuses_mistakes(cluster):
    validator = jsonschema.Draft7Validator(json.loads(cluster.gangway("schema")))
    validator.check_schema(validator.schema)
    texts = [path.read_text() for path in (ROOT / "examples").rglob("*.yaml")]
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        texts += re.findall("```yaml\n(.*?)```", page.read_text(), re.S)
    jobs = [job for job in map(yaml.safe_load, texts) if "stages" in job]
    assert len(jobs) > 8
    for job in jobs:
        validator.validate(job)
    for mistake in [{"taks": 2}, {"tasks": "many"}, {"partition": "round"}, {"memory": 512}, {"from": [{"as": "x"}]}]:
        assert not validator.is_valid({"stages": [{"name": "a", "run": "true"} | mistake]})


def test_the_units_are_valid_and_their_commands_run(cluster):
    for program in ["scheduler", "executor"]:
        unit = (ROOT / f"deploy/systemd/gangway-{program}.service").read_text().replace("/usr/local/bin", str(BINARIES))
        (cluster.folder / f"{program}.service").write_text(unit)
        checked = subprocess.run(
            ["systemd-analyze", "verify", cluster.folder / f"{program}.service"], capture_output=True
        )
        assert checked.returncode == 0 and b"%s.service" % program.encode() not in checked.stderr, checked.stderr
        command = re.search("ExecStart=(.*)", unit)[1].replace("0.0.0.0:7480", "127.0.0.1:0")
        command = re.sub("/var/lib/gangway|/etc/gangway", "state", command)
        cluster.start(program, "sh", "-c", f"exec {command}")
        until("the scheduler answers", lambda: cluster.attempt("executors").returncode == 0)
    assert cluster.gangway("run", "--", "echo", "hi") == "hi\n"
