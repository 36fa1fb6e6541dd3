"""S3 and PostgreSQL over TLS, from the image. It builds one, unless GANGWAY_IMAGE names one."""

import contextlib
import json
import os
import shutil
import sys
from pathlib import Path

import pytest
from test_compose import ENV, compose, run

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests/suites"))

import certificates
from conftest import free_port, until
from servers import S3, Postgres, sql
from web import Server

BUNDLE = "/etc/ssl/certs/ca-certificates.crt"


@pytest.fixture(scope="module")
def image():
    if "GANGWAY_IMAGE" not in os.environ:
        compose("build", timeout=1500)
    return os.environ.get("GANGWAY_IMAGE", ENV["GANGWAY_IMAGE"])


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    """Both have a certificate from the CA whose file comes first."""
    folder = tmp_path_factory.mktemp("tls")
    ca = certificates.for_address(folder)
    with contextlib.closing(Postgres()) as postgres, contextlib.closing(S3()) as s3:
        postgres.stop()
        data = postgres.folder / "data"
        for name in ["server.crt", "server.key"]:
            shutil.chown(shutil.copy(folder / name, data), data.stat().st_uid)
        postgres.start("--ssl=on")
        front = Server(lambda request: request.pass_on(s3.port), folder)
        yield ca, postgres, s3, s3.env() | {"AWS_ENDPOINT_URL": front.url}


@contextlib.contextmanager
def container(image, variables, *mounts):
    """Yields a function that runs a script in it, and returns all that the script printed."""
    variables = variables | {"AWS_EC2_METADATA_DISABLED": "true", "no_proxy": "*"}
    flags = [f"--env={name}={value}" for name, value in variables.items()]
    flags += [f"--volume={mount}:ro" for mount in mounts]
    name = run("docker", "run", "--detach", "--network=host", *flags, image, "sleep", "infinity")
    try:
        yield lambda script, stdin=None: run("docker", "exec", "-i", name, "sh", "-c", f"({script}) 2>&1", stdin=stdin)
    finally:
        run("docker", "rm", "--force", name)


def start_scheduler(inside, url):
    inside(f"gangway-scheduler --state-dir=/state --listen=127.0.0.1:{free_port()} '--store={url}' >log 2>&1 &")


def test_it_has_the_public_cas_and_trusts_no_other(image, stores):
    _, postgres, _, variables = stores
    with container(image, variables) as inside:
        assert int(inside(f"grep -c BEGIN {BUNDLE}")) > 50
        assert "no CA that is trusted here" in inside("! gangway run --local --input=s3://bucket/key -- cat")
        start_scheduler(inside, f"{postgres.new_database()}?sslmode=verify-full")
        until("it refuses the server", lambda: "UnknownIssuer" in inside("cat log"))


@pytest.mark.parametrize("trusted_by", ["the system", "name"])
def test_a_cluster_keeps_its_jobs_and_data_over_tls(image, stores, trusted_by):
    ca, postgres, s3, variables = stores
    url, bucket = postgres.new_database(), s3.new_bucket()
    path = BUNDLE if trusted_by == "the system" else "/ca.crt"
    if trusted_by == "name":
        variables = variables | {"AWS_CA_BUNDLE": path, "PGSSLROOTCERT": path}
    variables = variables | {"GANGWAY_OBJECTS": f"s3://{bucket}/gw", "GANGWAY_ACCESS": "/state/client.access"}
    s3.put(bucket, "in", b"b\na\n")
    with container(image, variables, f"{ca}:{path}") as inside:
        start_scheduler(inside, f"{url}?sslmode=verify-full")
        until("it leads", lambda: inside("gangway executors >/dev/null 2>&1; echo $?") == "0")
        inside("gangway-executor --access=/state/executor.access >/dev/null 2>&1 &")
        inside("echo shipped > code")
        stage = {"name": "sort", "input": f"s3://{bucket}/in", "output": f"s3://{bucket}/out", "run": "sort; cat code"}
        inside("gangway run -", stdin=json.dumps({"stages": [stage | {"artifacts": ["code"]}]}))
        assert s3.get(bucket, "out/part-00000") == b"a\nb\nshipped\n"
        assert [key for key in s3.keys(bucket, "gw/") if "/uploads/" in key]
        sessions = "pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE application_name ~ 'gangway'"
        assert sql(url, f"SELECT bool_and(ssl) FROM {sessions}") == "t"
