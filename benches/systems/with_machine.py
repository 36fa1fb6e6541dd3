"""No scheduler at all: xargs, and plain pipes."""

import subprocess

from harness import median

from systems.workloads import COUNT, READ, SPLIT, STREAM_MB, TEXT, TEXT_MB, TRUE, WRITE, record

TASKS = 10_000
record(
    "rate", TASKS / median(lambda: subprocess.run(["xargs", "-P2", "-n1", TRUE], input=b"x\n" * TASKS, check=True), 3)
)
record("stream", STREAM_MB / median(lambda: subprocess.run(f"{WRITE} | {READ}", shell=True, check=True), 3))
record(
    "words",
    TEXT_MB / median(lambda: subprocess.run(f"{SPLIT} < {TEXT} | {COUNT} > /dev/null", shell=True, check=True), 3),
)
