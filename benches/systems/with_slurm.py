import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness import ROOT, median, timed, until

from systems.workloads import PAUSE, TRUE, record


def call(*command: str) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip()


@contextmanager
def slurm(cpus: int, port: int) -> Iterator[float]:
    """Gives the time at which its daemons were started."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)
        (folder / "key").write_bytes(os.urandom(128))
        (folder / "key").chmod(0o600)
        template = (ROOT / "tests/suites/slurm.conf").read_text()
        (folder / "slurm.conf").write_text(
            template.format(folder=folder, controller_port=port, node_port=port + 1, cpus=cpus)
        )
        os.environ["SLURM_CONF"] = str(folder / "slurm.conf")
        began, files = time.monotonic(), [f"--{kind}-file={folder}/{kind}" for kind in ["key", "pid", "seed"]]
        daemons = [subprocess.Popen(["munged", "--foreground", "--force", f"--socket={folder}/munge", *files])]
        try:
            until((folder / "munge").exists)
            for command in [["slurmctld", "-D"], ["slurmd", "-D", "-N", "node"]]:
                daemons.append(subprocess.Popen(command, stderr=subprocess.DEVNULL))
                time.sleep(0.05)
            until(lambda: call("sinfo", "-h", "-o%t") == "idle")
            yield began
        finally:
            for daemon in daemons:
                daemon.kill()


def run(*flags: str) -> None:
    subprocess.run(["srun", *flags, TRUE], check=True)


def array(tasks: int) -> None:
    call("sbatch", f"--array=1-{tasks}", "--output=/dev/null", f"--wrap={TRUE}")
    while call("squeue", "-h"):
        time.sleep(0.1)


with slurm(2, 6817) as began:
    run()
    record("cold", 1000 * (time.monotonic() - began))
    record("cli", 1000 * median(run, 15, PAUSE))
    record("cli_busy", 1000 * median(run, 15))
    record("rate", 200 / timed(lambda: array(200)))

with slurm(8, 6827):
    record("gang", 1000 * median(lambda: run("-n8"), 11, PAUSE))
