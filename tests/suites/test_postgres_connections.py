"""A URL means to a scheduler what it means to psql, and a database's defaults do it no harm."""

import contextlib
import itertools
import shutil
import subprocess
import time

import pytest
from certificates import CA, make
from conftest import free_port, until
from servers import PASSWORD, Postgres, sql

MODES = ["disable", "allow", "prefer", "require", "verify-ca", "verify-full"]
ENCRYPTED = "SELECT bool_and(ssl) FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE "


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("certificates")
    make(folder, "self-signed", "localhost")
    make(folder, "root", "root")
    make(folder, "impostor", "root")
    make(folder, "version-1", "localhost", "root")
    make(folder, "middle", "middle", "root", CA)
    make(folder, "chained", "localhost", "middle", ["basicConstraints=CA:FALSE"])
    make(folder, "chained-version-1", "localhost", "middle")
    make(folder, "limited", "limited", "root", [*CA, "nameConstraints=permitted;DNS:example.org"])
    make(folder, "past-the-limit", "localhost", "limited", ["basicConstraints=CA:FALSE"])
    make(folder, "past-the-limit-version-1", "localhost", "limited")
    make(folder, "modern", "localhost", "root", ["subjectAltName=IP:127.0.0.1,DNS:*.example.org"])
    make(folder, "under-a-leaf", "localhost", "modern")
    make(folder, "expired", "localhost", "root", dates=["-not_before=20200101000000Z", "-not_after=20210101000000Z"])
    make(folder, "client", "gangway", "root")
    issuers = {"chained": "middle", "chained-version-1": "middle", "under-a-leaf": "modern"}
    for name, issuer in (issuers | {"past-the-limit": "limited"}).items():
        with open(folder / f"{name}.crt", "a") as chain:
            chain.write((folder / f"{issuer}.crt").read_text())
    return folder


@pytest.fixture(scope="module")
def server():
    with contextlib.closing(Postgres()) as server:
        yield server


@pytest.fixture(autouse=True)
def home(cluster):
    cluster.env = {name: value for name, value in cluster.env.items() if not name.startswith("PG")}
    cluster.env["HOME"] = str(cluster.folder)


def restart(server, made, certificate=None, rule="host all all all scram-sha-256"):
    server.stop()
    data, settings = server.folder / "data", ["--fsync=off", "-k", str(server.folder)]
    (data / "pg_hba.conf").write_text(f"local all all trust\nhost postgres all all trust\n{rule}\n")
    if certificate:
        for source, name in [(f"{certificate}.crt", "server.crt"), (f"{certificate}.key", "server.key")]:
            shutil.chown(shutil.copy(made / source, data / name), data.stat().st_uid)
        shutil.copy(made / "root.crt", data)
        settings += ["--ssl=on", "--ssl_ca_file=root.crt"]
    server.start(*settings)
    return server.new_database()


def psql(cluster, url):
    command = ["psql", url, "-wXAtc", ENCRYPTED + "pid = pg_backend_pid()"]
    ran = subprocess.run(command, env=cluster.env, capture_output=True, text=True)
    return {"t": "TLS", "f": "plain"}.get(ran.stdout.strip(), "refused")


def scheduler(cluster, server, url, names=(f"try{number}" for number in itertools.count())):  # noqa: B008
    """How it connects. Its log is then in `cluster.said`."""
    name = next(names)
    command = ["gangway-scheduler", "--state-dir=state", "--listen=127.0.0.1:0", f"--store={url}"]
    process = cluster.start(name, *command, env=cluster.env | {"PGAPPNAME": name})
    log = cluster.folder / f"{name}.log"
    until("it has tried", lambda: process.poll() is not None or log.read_text().endswith("\n"))
    cluster.said, how = log.read_text(), "refused"
    if "standing by" in cluster.said:
        encrypted = sql(f"{server.url}/postgres", f"{ENCRYPTED} application_name ~ '^({name}|gangway)( |$)'")
        how = {"t": "TLS", "f": "plain"}[encrypted]
    cluster.kill(name)
    log.unlink()
    assert PASSWORD not in cluster.said
    return how


def same(cluster, server, url):
    expected = psql(cluster, url)
    assert scheduler(cluster, server, url) == expected, f"{url}: {cluster.said}"
    return expected


@pytest.mark.parametrize(
    "certificate,root,verified_at",
    [
        (None, "root", []),
        ("self-signed", "self-signed", ["localhost"]),
        ("version-1", "root", ["localhost"]),
        ("chained", "root", ["localhost"]),
        ("modern", "root", ["127.0.0.1"]),
        ("under-a-leaf", "root", []),
        ("expired", "root", []),
    ],
)
def test_each_sslmode_means_what_it_does_in_libpq(cluster, server, made, certificate, root, verified_at):
    url = restart(server, made, certificate)
    for mode, roots in itertools.product(MODES, [None, root, "impostor"]):
        same(cluster, server, f"{url}?sslmode={mode}" + f"&sslrootcert={made}/{roots}.crt" * bool(roots))
    for host, version in itertools.product(["localhost", "127.0.0.1"], ["TLSv1.2", "TLSv1.3"]):
        query = f"host={host}&sslmode=verify-full&sslrootcert={made}/{root}.crt&ssl_max_protocol_version={version}"
        assert same(cluster, server, f"{url}?{query}") == ("TLS" if host in verified_at else "refused")


@pytest.mark.parametrize(
    "certificate,outcomes",
    [
        ("chained-version-1", {"root": "refused", "middle": "TLS"}),
        ("under-a-leaf", {"modern": "refused"}),
        ("past-the-limit", {"root": "refused", "limited": "refused"}),
        ("past-the-limit-version-1", {"limited": "refused"}),
        ("expired", {"expired": "refused"}),
    ],
)
def test_what_rustls_refuses_passes_only_right_under_a_listed_ca(cluster, server, made, certificate, outcomes):
    url = restart(server, made, certificate) + "?host=localhost&sslmode=verify-full&sslrootcert="
    assert {root: scheduler(cluster, server, f"{url}{made}/{root}.crt") for root in outcomes} == outcomes


def test_names_roots_and_the_other_ways_to_ask_for_tls(cluster, server, made):
    url = restart(server, made, "modern")
    checked = f"{url}?hostaddr=127.0.0.1&sslmode=verify-full&sslrootcert={made}/root.crt"
    assert same(cluster, server, f"{checked}&host=DB.example.org&channel_binding=require") == "TLS"
    assert same(cluster, server, f"{checked}&host=a.db.example.org") == "refused"
    assert same(cluster, server, f"{checked}&sslnegotiation=direct&sslsni=0&keepalives_count=3") == "TLS"
    assert same(cluster, server, f"{url}?host={server.folder}&sslmode=verify-full") == "plain"
    assert same(cluster, server, f"{url}?sslrootcert=system") == "refused"
    cluster.env["SSL_CERT_FILE"] = str(made / "root.crt")
    assert same(cluster, server, f"{url}?sslrootcert=system") == "TLS"
    assert same(cluster, server, f"{url}?sslrootcert=system&sslmode=require") == "refused"
    (cluster.folder / ".postgresql").mkdir()
    for roots, expected in [("impostor", "refused"), ("root", "TLS")]:
        shutil.copy(made / f"{roots}.crt", cluster.folder / ".postgresql/root.crt")
        assert same(cluster, server, f"{url}?sslmode=require") == expected


@pytest.mark.parametrize("rule,only", [("hostssl", "TLS"), ("hostnossl", "plain")])
def test_allow_and_prefer_try_the_other_way(cluster, server, made, rule, only):
    url = restart(server, made, "self-signed", f"{rule} all all all scram-sha-256")
    assert [same(cluster, server, url + query) for query in ["", "?sslmode=allow", "?sslmode=prefer"]] == [only] * 3


def test_a_client_certificate(cluster, server, made):
    url = restart(server, made, "self-signed", "hostssl all all all cert").replace(f":{PASSWORD}", "")
    assert same(cluster, server, f"{url}?sslmode=require") == "refused"
    assert same(cluster, server, f"{url}?sslcert={made}/client.crt&sslkey={made}/client.key") == "TLS"
    (usual := cluster.folder / ".postgresql").mkdir()
    for kind in ["crt", "key"]:
        shutil.copy(made / f"client.{kind}", usual / f"postgresql.{kind}")
    assert same(cluster, server, url) == "TLS"
    assert same(cluster, server, f"{url}?sslcertmode=disable") == "refused"
    (usual / "postgresql.key").chmod(0o644)
    assert same(cluster, server, f"{url}?sslmode=require") == "refused" and "chmod 600" in cluster.said


def test_variables_and_the_password_file(cluster, server, made):
    name = restart(server, made, "self-signed").rsplit("/")[-1]
    cluster.env |= {"PGHOST": "127.0.0.1", "PGPORT": str(server.port), "PGUSER": "gangway", "PGDATABASE": name}
    cluster.env["PGSSLMODE"] = "require"
    passwords = cluster.folder / ".pgpass"
    passwords.write_text(f"*:*:other:*:wrong\r\n127.0.0.1:{server.port}:*:gangway:{PASSWORD}\r\n")
    passwords.chmod(0o644)
    assert same(cluster, server, "postgres://") == "refused" and "chmod 600" in cluster.said
    passwords.chmod(0o600)
    assert same(cluster, server, "postgres://") == "TLS"
    assert same(cluster, server, "postgres://?sslmode=disable") == "plain"
    assert same(cluster, server, "postgres://?password=wrong") == "refused"
    cluster.env["PGSSLCRL"] = "revoked.crl"
    assert scheduler(cluster, server, "postgres://") == "refused" and "PGSSLCRL" in cluster.said


@pytest.mark.parametrize("query", ["", "?target_session_attrs=primary", "?target_session_attrs=read-write"])
def test_the_server_that_takes_writes_is_found(cluster, server, made, postgres, query):
    name = restart(server, made).rsplit("/")[-1]
    sql(f"{postgres.url}/postgres", f"CREATE DATABASE {name}")
    sql(f"{postgres.url}/postgres", f"ALTER DATABASE {name} SET default_transaction_read_only = on")
    cluster.start_scheduler(f"--store={postgres.url},127.0.0.1:{free_port()},127.0.0.1:{server.port}/{name}{query}")
    assert sql(f"{server.url}/{name}", "SELECT term FROM gangway_leader") == "1"


def set_default(url, setting):
    sql(url, f"ALTER DATABASE {url.rsplit('/')[-1]} SET {setting}")


@pytest.mark.parametrize(
    "settings",
    [
        ["default_transaction_isolation = serializable"],
        ["idle_session_timeout = 500"],
        ["statement_timeout = 300", "lock_timeout = 200", "transaction_timeout = 400"],
    ],
)
def test_no_default_costs_the_leader_its_term(cluster, postgres, settings):
    url = postgres.new_database()
    for setting in settings:
        set_default(url, setting)
    cluster.start_scheduler(f"--store={url}")
    cluster.start_executor("e1", "--vcores=2")
    sweep = cluster.submit("-n", 1000, "--", "true")
    # As a backup or an index build might, while commits wait.
    unlimited = f"{url}?options=-cstatement_timeout%3D0%20-clock_timeout%3D0%20-ctransaction_timeout%3D0"
    sql(unlimited, "LOCK gangway_jobs; SELECT pg_sleep(0.8)")
    cluster.gangway("wait", sweep)
    time.sleep(1)
    cluster.gangway("run", "--", "true")
    assert sql(url, "SELECT term FROM gangway_leader") == "1"


@pytest.mark.parametrize(
    "name,default,needed",
    [
        ("synchronous_commit", "off", "on"),
        ("synchronous_commit", "local", "on"),
        ("default_transaction_isolation", "serializable", "read committed"),
    ],
)
def test_commits_have_the_settings_that_they_need(cluster, postgres, name, default, needed):
    url = postgres.new_database()
    set_default(url, f"{name} = {default}")
    cluster.start_scheduler(f"--store={url}")
    sql(url, f"ALTER TABLE gangway_jobs ADD setting text DEFAULT current_setting('{name}')")
    cluster.submit("--", "true")
    assert sql(url, "SELECT DISTINCT setting FROM gangway_jobs") == needed


def test_a_change_of_search_path_starts_no_empty_cluster(cluster, postgres):
    url = postgres.new_database()
    cluster.start_scheduler(f"--store={url}")
    job = cluster.submit("--", "true")
    # The usual path starts with the schema that is named after the user.
    sql(url, "CREATE SCHEMA gangway")
    cluster.start_scheduler(f"--store={url}")
    cluster.gangway("status", job)
    cluster.kill("scheduler")
    set_default(url, "search_path = gangway")
    assert scheduler(cluster, postgres, url) == "refused" and "`public` holds a cluster" in cluster.said
    cluster.start_scheduler(f"--store={url}?options=-csearch_path%3Dgangway,public")
    assert cluster.attempt("status", job).returncode != 0
