"""The copy of the executor that a pool's host keeps."""

import hashlib
import json
import tarfile

from conftest import BINARIES


def test_it_is_used_while_it_is_whole_and_fetched_again_when_it_is_not(cluster):
    program, archive = cluster.folder / "program", cluster.folder / "executor.tar"
    program.write_text(f'#!/bin/sh\nexec "{BINARIES}/gangway-executor" "$@"\n')
    with tarfile.open(archive, "w") as packed:
        packed.add(program, "gangway-executor")
    digest = hashlib.sha256(archive.read_bytes()).hexdigest()
    pool = {"name": "p", "provider": "local", "max_executors": 1, "backlog_timeout": "100ms", "idle_timeout": "300ms"}
    pool |= {"executor_uri": archive.as_uri(), "executor_sha256": digest}
    (cluster.folder / "pools.json").write_text(json.dumps({"pool": [pool]}))
    cluster.env["XDG_CACHE_HOME"] = str(cluster.folder / "cache")
    cluster.start_scheduler("--config=pools.json")

    def run():
        cluster.gangway("run", "--", "true")
        cluster.until_pool_is_empty()

    run()
    aside = archive.rename(cluster.folder / "aside")
    run()
    aside.rename(archive)
    cached = cluster.folder / "cache/gangway/executors" / digest
    cached.write_text("#!/bin/sh\n")
    run()
    assert cached.read_text() == program.read_text()
