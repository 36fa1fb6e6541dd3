"""Containers with no Gangway in them fetch the executor. It needs Docker."""

import functools
import hashlib
import http.client
import http.server
import json
import ssl
import tarfile
import threading

import images
import pytest
from conftest import BINARIES, until

WHERE = ["--workdir=/tmp", "--", "sh", "-c", "command -v gangway-executor || echo fetched"]


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    return images.build("gangway-test-bare", tmp_path_factory.mktemp("image"))


@pytest.fixture
def server(tmp_path):
    requests = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            requests.append(self.path)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", requests
        server.shutdown()


def start_pool(cluster, image, **fields):
    cache = f"-v {cluster.folder}/cache:/cache -e XDG_CACHE_HOME=/cache"
    name = f"{cluster.folder.name}-$GANGWAY_EXECUTOR"
    pool = {
        "name": "p",
        "provider": "command",
        "max_executors": 1,
        "backlog_timeout": "100ms",
        "idle_timeout": "500ms",
        "start": f"exec docker run --rm -i --network host --name {name} {cache} {image} sh",
        "stop": f"docker rm --force {name}",
    }
    (cluster.folder / "config.json").write_text(json.dumps({"pool": [pool | fields]}))
    cluster.start_scheduler("--config=config.json")


def archive(path, member, mode):
    with tarfile.open(path, mode, **({"compresslevel": 1} if "gz" in mode else {})) as packed:
        packed.add(BINARIES / "gangway-executor", member)
    return hashlib.sha256(path.read_bytes()).hexdigest()


@pytest.mark.parametrize(
    ("name", "member", "mode"),
    [("renamed", "gangway-0.1.0/bin/gangway-executor", "w:gz"), ("flat.v2.tar", "gangway-executor", "w")],
)
def test_an_archive_of_any_name_and_layout_is_fetched_once(cluster, bare, server, name, member, mode):
    url, requests = server
    start_pool(
        cluster, bare, executor_uri=f"{url}/{name}", executor_sha256=archive(cluster.folder / name, member, mode)
    )
    for _ in range(2):
        assert cluster.gangway("run", *WHERE) == "fetched\n"
        cluster.until_pool_is_empty()
    assert requests == [f"/{name}"]


@pytest.mark.parametrize(
    ("member", "right_checksum", "cause"),
    [("gangway-executor", False, "and not 0000"), ("other", True, "the archive has no gangway-executor")],
)
def test_a_wrong_archive_is_refused_and_not_cached(cluster, bare, server, member, right_checksum, cause):
    sha256 = archive(cluster.folder / "a.tar", member, "w")
    start_pool(cluster, bare, executor_uri=f"{server[0]}/a.tar", executor_sha256=sha256 if right_checksum else "0" * 64)
    job = cluster.submit(*WHERE)
    until("why says so", lambda: cause in cluster.gangway("why", job))
    cluster.gangway("cancel", job)
    cluster.until_pool_is_empty()
    assert not list((cluster.folder / "cache/gangway/executors").iterdir())


def test_a_pool_takes_the_schedulers_own_executor_where_none_is_installed(cluster, bare):
    start_pool(cluster, bare)
    assert cluster.gangway("run", *WHERE) == "fetched\n"
    cluster.until_pool_is_empty()


def test_one_command_joins_a_host_and_the_archive_needs_the_executor_token(cluster, bare):
    cluster.start_scheduler()
    with open(cluster.folder / "state/join.sh") as script:
        run = ["docker", "run", "--rm", "-i", "--network=host", "--env=HOME=/tmp", bare]
        host = cluster.start("host", *run, "sh", "-s", "--", "--name=new", stdin=script)
    assert cluster.gangway("run", *WHERE) == "fetched\n"
    host.terminate()
    host.wait()

    access = json.loads(cluster.access.read_text())
    connection = http.client.HTTPSConnection(access["address"], context=ssl.create_default_context(cadata=access["ca"]))
    connection.request("GET", "/executor.tar", headers={"authorization": f"Bearer {access['token']}"})
    assert connection.getresponse().status == 401
