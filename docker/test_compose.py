#!/usr/bin/env python3
"""Builds the image, and breaks the Compose cluster during jobs.

BUILDER_IMAGE and RUNTIME_IMAGE choose other base images, such as those of local-bases.sh.
"""

import functools
import json
import os
import re
import shutil
import subprocess
import time
import unittest
from pathlib import Path

PROJECT = f"gangway-test-{os.getpid()}"
COMPOSE = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
ENV = {**os.environ, "GANGWAY_IMAGE": "gangway-test", "GANGWAY_EXECUTOR_TIMEOUT": "4s"}

# Each reader ticks in a shared file until it is let go, which shows whether two attempts ever overlap.
JOB = """
mode: {mode}
defaults: {{tasks: 6, partition: hash}}
stages:
  - name: make
    run: seq 50000 | shuf
  - name: count
    from: make
    run: |
      until echo $GANGWAY_TASK $GANGWAY_ATTEMPT >> ticks$GANGWAY_JOB; [ -e go$GANGWAY_JOB ]; do sleep 0.1; done
      sort | uniq -c
  - name: check
    from: count
    tasks: 1
    run: awk '$1 == 6 {{ right++ }} END {{ print NR, right }}'
"""


def run(*command, stdin=None, timeout=180):
    done = subprocess.run(command, input=stdin, env=ENV, capture_output=True, text=True, timeout=timeout, check=False)
    assert done.returncode == 0, f"{command}: {done.stdout}{done.stderr}"
    return done.stdout.strip()


def compose(*args, timeout=180):
    return run(*COMPOSE, "-p", PROJECT, "-f", str(Path(__file__).with_name("compose.yaml")), *args, timeout=timeout)


@functools.cache
def container(service):
    return compose("ps", "-q", service)


def inside(*command, stdin=None):
    return run("docker", "exec", "-i", container("scheduler"), *command, stdin=stdin)


def until(what, condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline, f"timed out waiting until {what}"
        time.sleep(0.2)


def ready_executors():
    return {each["name"] for each in json.loads(inside("gangway", "executors", "--json")) if each["state"] == "ready"}


def ticks(job):
    lines = inside("sh", "-c", f"cat ticks{job} 2>/dev/null || true").splitlines()
    return [tuple(map(int, line.split())) for line in lines]


def setUpModule():
    compose("build", timeout=1500)
    unittest.addModuleCleanup(compose, "down", "--volumes", "--timeout", "1")
    compose("up", "--detach")


class ComposeCluster(unittest.TestCase):
    def during_a_job(self, fault):
        for mode in ["blocking", "pipelined"]:
            with self.subTest(mode):
                until("all executors are ready", lambda: len(ready_executors()) == 3)
                job = inside("gangway", "submit", "-", stdin=JOB.format(mode=mode))
                until("all readers run", lambda: len({task for task, _ in ticks(job)}) == 6)  # noqa: B023
                fault(job)
                inside("touch", f"go{job}")
                self.assertEqual(inside("gangway", "output", job), "50000 50000")
                for task in range(6):
                    attempts = [attempt for ticked, attempt in ticks(job) if ticked == task]
                    self.assertEqual(attempts, sorted(attempts), "two attempts ran at once")

    def test_the_example_runs_as_a_user_who_is_not_root(self):
        until("all executors are ready", lambda: len(ready_executors()) == 3)
        self.assertEqual(inside("gangway", "run", "--", "id", "-u"), "10001")
        self.assertIn(" the\n", inside("gangway", "run", "/usr/share/gangway/examples/wordcount.yaml"))

    def test_a_container_is_killed(self):
        def kill(_job):
            run("docker", "kill", container("e2"))
            until("it is given up", lambda: re.search(r"e2 +down", inside("gangway", "executors")))
            run("docker", "start", container("e2"))

        self.during_a_job(kill)

    def test_a_container_is_cut_off_and_reconnected(self):
        def cut_off(job):
            run("docker", "network", "disconnect", f"{PROJECT}_default", container("e1"))
            until("it is given up", lambda: re.search(r"e1 +down", inside("gangway", "executors")))
            run("docker", "network", "connect", f"{PROJECT}_default", container("e1"))
            until("its tasks run again", lambda: any(attempt > 1 for _, attempt in ticks(job)))

        self.during_a_job(cut_off)

    def test_a_rolling_restart(self):
        def restart_each(_job):
            for service in ["scheduler", "e1", "e2", "e3"]:
                run("docker", "restart", "-t", "1", container(service))
                health = ["docker", "inspect", "-f", "{{.State.Health.Status}}", container(service)]
                until("it is healthy", lambda: run(*health) == "healthy")  # noqa: B023

        self.during_a_job(restart_each)


if __name__ == "__main__":
    unittest.main()
