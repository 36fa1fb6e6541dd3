"""The dashboard in a real browser, and the metrics. GANGWAY_SCREENSHOTS names a folder to keep pictures in."""

import json
import os
import pty
import re
import resource
import shutil
import subprocess
import time
import urllib.error
import urllib.request
from pathlib import Path

import pytest
from conftest import until
from prometheus_client.openmetrics.parser import text_string_to_metric_families
from selenium import webdriver

MARKUP = "<img src=x onerror=\"document.title='broken'\"><b>&amp;"
HOLD = ["--", "sleep", "600"]


@pytest.fixture
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in ["headless", "no-sandbox", "no-proxy-server", "window-size=1280,1100", "disable-background-networking"]:
        options.add_argument(f"--{flag}")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as browser:
        yield browser


def link(cluster):
    cluster.start("dashboard", "gangway", f"--access={cluster.access}", "dashboard")
    return until("it prints a link", lambda: re.search(r"http\S+", (cluster.folder / "dashboard.log").read_text()))[0]


def shows(browser, selector, words=""):
    text = "return [...document.querySelectorAll(arguments[0])].map((node) => node.textContent).join(' ')"
    return until(
        f"{selector} shows {words}", lambda: words in (found := browser.execute_script(text, selector)) and found
    )


def count(browser, selector):
    return browser.execute_script("return document.querySelectorAll(arguments[0]).length", selector)


def photograph(browser, name):
    if folder := os.environ.get("GANGWAY_SCREENSHOTS"):
        browser.save_screenshot(Path(folder) / f"{name}.png")


def get(address, path, token):
    request = urllib.request.Request(address.split("#")[0] + path, headers={"authorization": f"Bearer {token}"})
    return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).read().decode()


def test_a_drain_can_be_watched_from_start_to_end(cluster, browser):
    (cluster.folder / "pools.toml").write_text(
        '[[pool]]\nname = "spot"\nprovider = "local"\nmax_executors = 4\ntaints = ["spot:NoSchedule"]\n'
    )
    cluster.start_scheduler("--starvation-threshold=2s", "--config=pools.toml")
    for number in range(1, 4):
        cluster.start_executor(f"node-{number}", "--vcores=4")
    browser.get(link(cluster))
    shows(browser, "#summary", "0 of 12 vcores busy")
    assert "token" not in browser.current_url
    hold = "until [ -e go$((GANGWAY_TASK % 3)) ]; do sleep 0.2; done"
    cluster.submit("--name=sweep", "-n", 12, "--", "sh", "-c", hold)
    more = cluster.submit("-n", 5000, *HOLD)
    shows(browser, "#blocking", "5,000")
    # With nothing to take its idle vcores, the drain lasts as long as the test needs.
    cluster.gangway("cancel", more)
    training = cluster.submit("--name=training", "-n", 12, "--gang", *HOLD)
    streaming = cluster.submit("--name=streaming", "--time-limit=1h", "-n", 12, "--gang", *HOLD)
    shows(browser, "#summary", "12 reserved, draining")
    (cluster.folder / "go0").touch()
    shows(browser, "#summary", "4 reserved, idle")
    cluster.submit("--name=backfill", "--pausable", "-n", 2, *HOLD)
    shows(browser, "#summary", "2 reserved, lent")
    assert re.search(r"training.*draining.*of 2.0 s.*streaming.*is ahead of it", shows(browser, "#gangs"))
    assert [count(browser, f"#executors i.{state}") for state in ["draining", "lent", "held"]] == [8, 2, 2]
    assert "spot" in shows(browser, "#pools")
    photograph(browser, "draining")
    # It would reserve the same vcores next, and they would show as draining again.
    cluster.gangway("cancel", streaming)
    for gate in ["go1", "go2"]:
        (cluster.folder / gate).touch()
    assert "2 paused" in shows(browser, "#summary", "12 running a gang")
    photograph(browser, "started")
    browser.execute_script("document.querySelector(arguments[0]).click()", f"#jobs a[href='#/job/{training}']")
    shows(browser, "#graph", "12 running")
    assert browser.get_log("browser") == []
    cluster.kill("scheduler")
    shows(browser, "#notice", "does not answer")


def test_a_jobs_page_shows_its_graph_failures_and_logs_with_markup_as_text(cluster, browser):
    cluster.start_scheduler()
    cluster.start_executor(MARKUP.replace("/", ""), "--vcores=4", "--work-dir=work")
    fail = 'cat; echo "$GANGWAY_ITEM says é" >&2; [ $GANGWAY_TASK = 0 ]'
    stages = [
        {"name": "orders", "tasks": 2, "run": "seq 100; echo read >&2"},
        {"name": "customers", "run": "seq 10"},
        {"name": "join", "from": ["orders", "customers"], "partition": "hash", "tasks": 2, "run": "cat"},
        {
            "name": MARKUP,
            "from": "join",
            "partition": "spread",
            "materialize": True,
            "each": ["a", MARKUP],
            "run": fail,
        },
        {"name": "report", "after": MARKUP, "run": "true"},
    ]
    job = {"name": MARKUP, "mode": "pipelined", "on_failure": "continue", "stages": stages}
    (cluster.folder / "job.json").write_text(json.dumps(job))
    cluster.attempt("run", "job.json")
    waiting = cluster.submit("-n", 9, "--gang", f"--name={MARKUP}", *HOLD)
    address = link(cluster)
    browser.get(address)
    for section in ["#jobs", "#executors", "#gangs"]:
        shows(browser, section, MARKUP)
    assert count(browser, "img") == 0
    browser.find_element("name", "job").send_keys("1\n")
    for section in ["#job", "#graph", "#failures", "#logs"]:
        shows(browser, section, MARKUP)
    assert [count(browser, f".edge.{kind}") for kind in ["stream", "file", "after"]] == [2, 1, 1]
    photograph(browser, "job")
    browser.find_element("css selector", "#failures a").click()
    shows(browser, "#logs", "Show all")
    assert shows(browser, "#logs pre") == f"[{MARKUP} 1] {MARKUP} says é\n"
    assert count(browser, "img") == 0 and browser.title == f"{MARKUP} - Gangway"
    browser.get(f"{address.split('#')[0]}#/job/{waiting}")
    shows(browser, "#waits", "cannot fit")
    assert browser.get_log("browser") == []
    here, page = browser.current_window_handle, browser.current_url
    browser.switch_to.new_window("tab")
    browser.get(page)
    shows(browser, "#waits", "cannot fit")
    browser.close()
    browser.switch_to.window(here)
    browser.get(f"{address.split('#')[0]}#token=wrong")
    shows(browser, "#notice", "gangway dashboard")


def test_two_thousand_executors_and_a_million_tasks(cluster, browser):
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    cluster.start_scheduler("--executor-timeout=10m")
    cluster.start("load", "gangway-load", "state/executor.access", "executors", "2000", "16")
    until("all have registered", lambda: len(cluster.json("executors")) == 2000)
    job = cluster.submit("-n", 1_000_000, "--vcores=32", "--", "true")
    address = link(cluster)
    began = time.monotonic()
    browser.get(address)
    shows(browser, "#blocking", "1,000,000")
    print(f"the first page took {time.monotonic() - began:.2f} s")
    assert count(browser, ".tiles i") == 2000
    photograph(browser, "large")
    token = address.split("=")[1]
    assert len(get(address, "view/cluster", token)) < 200_000 and len(get(address, f"view/jobs/{job}", token)) < 5000


def test_gangway_up_prints_a_link_on_a_terminal(cluster, browser):
    ours, theirs = pty.openpty()
    up = ["gangway", "up", "--listen=127.0.0.1:0", "--vcores=3"]
    cluster.processes["up"] = subprocess.Popen(
        up, env=cluster.env | {"NO_COLOR": "1", "GANGWAY_LOG": "info"}, stderr=theirs
    )
    said = b""
    while b"GANGWAY_ACCESS" not in said:
        said += os.read(ours, 4096)
    assert b"\x1b" not in said
    browser.get(re.search(r"http://\S+", said.decode())[0])
    shows(browser, "#summary", "0 of 3 vcores")


def test_metrics_follow_the_cluster_and_need_a_token(cluster):
    cluster.start_scheduler("--starvation-threshold=100ms", "--log-json")
    cluster.start_executor("e1", "--vcores=2")
    address, token = link(cluster), (cluster.folder / "state/view.token").read_text()

    def metrics():
        families = text_string_to_metric_families(get(address, "metrics", token))
        return {(one.name, *one.labels.values()): one.value for family in families for one in family.samples}

    before = metrics()
    cluster.gangway("run", "--gang", "--", "true")
    stages = "[{name: a, run: echo, tasks: 3}, {name: b, from: a, run: cat}]"
    (cluster.folder / "job.yaml").write_text(f"{{mode: pipelined, fallback_after: 10ms, stages: {stages}}}")
    cluster.gangway("run", "job.yaml")
    cluster.submit(*HOLD)
    cluster.submit("-n", 2, "--gang", *HOLD)
    cluster.submit("-n", 7, "--vcores=3", *HOLD)
    now = until("the gang has reserved", lambda: (now := metrics())[("gangway_reservations",)] == 1 and now)
    expected = {
        ("gangway_queue_depth", "gang"): 1,
        ("gangway_queue_depth", "blocking"): 7,
        ("gangway_vcores", "held_idle"): 1,
        ("gangway_vcores", "paused"): 0,
        ("gangway_fallbacks_total",): 1,
        ("gangway_wait_seconds_count", "gang"): 1,
        ("gangway_wait_seconds_count", "blocking"): 3,
        ("gangway_jobs_finished_total", "succeeded"): 2,
        ("gangway_executors", "ready"): 1,
    }
    assert {name: now[name] for name in expected} == expected
    assert now[("gangway_commit_seconds_count",)] > 0 and now[("gangway_scheduling_seconds_count",)] > 0
    assert now.keys() == before.keys()
    executor_token = json.loads(cluster.access.with_name("executor.access").read_text())["token"]
    for path in ["metrics", "view/cluster", "view/jobs/1"]:
        for wrong in ["", executor_token]:
            with pytest.raises(urllib.error.HTTPError, match="401"):
                get(address, path, wrong)
    (cluster.folder / "view.access").write_text(json.dumps(json.loads(cluster.access.read_text()) | {"token": token}))
    assert "needs the token" in cluster.attempt("submit", "--access=view.access", "--", "true").stderr
    logged = [json.loads(line) for line in (cluster.folder / "scheduler.log").read_text().splitlines()]
    assert {"message": "executor registered", "executor": "e1"}.items() <= logged[1].items()


def test_the_page_and_the_metrics_show_executors_that_are_broken(cluster, browser):
    cluster.start_scheduler("--executor-timeout=2s")
    cluster.start_executor("ill", "--health-check=echo '<b>fan</b> has stopped'; false")
    cluster.start_executor("dead")
    cluster.kill("dead")
    address = link(cluster)
    browser.get(address)
    shows(browser, "#executors table", "<b>fan</b> has stopped")
    shows(browser, "#executors table", "it was silent for")
    photograph(browser, "broken")
    metrics = get(address, "metrics", (cluster.folder / "state/view.token").read_text())
    for state, number in [("unhealthy", 1), ("down", 1), ("set_aside", 0)]:
        assert f'gangway_executors{{state="{state}"}} {number}' in metrics
