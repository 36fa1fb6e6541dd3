#!/usr/bin/env python3
"""Installs Gangway's peers from their packages, and measures them beside it in one run.

benches/peers.py [SYSTEM ...]

It needs cargo, Java for Spark, and for Slurm root and Debian's slurm-wlm and munge. Everything runs in a network
namespace that has only loopback, since some peers listen on every address.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import ROOT
from systems.workloads import ROWS, write_text

SYSTEMS = ["gangway", "machine", "hyperqueue", "ray", "dask", "spark", "slurm"]
PACKAGES = ["hyperqueue", "ray", "dask[distributed]", "pyspark"]
ENVIRONMENT = ROOT / "target" / "peers"
ISOLATE = 'ip link set lo up && ip address add 127.0.0.2/8 dev lo && exec "$@"'


def measure(system: str, folder: Path) -> dict[str, float]:
    (folder / system).mkdir()
    namespace = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else []), "sh", "-c", ISOLATE, "sh"]
    ran = subprocess.run(
        [*namespace, str(ENVIRONMENT / "bin" / "python"), "-m", f"systems.with_{system}"],
        cwd=folder / system,
        env=os.environ | {"PYTHONPATH": str(ROOT / "benches"), "PATH": f"{ENVIRONMENT}/bin:{os.environ['PATH']}"},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        timeout=1800,
        check=False,
    )
    if ran.returncode != 0:
        print(f"{system} failed:\n{ran.stderr[-2000:]}", file=sys.stderr)
    results = folder / system / "results.jsonl"
    return dict(map(json.loads, results.read_text().splitlines())) if results.exists() else {}


def main() -> None:
    systems = sys.argv[1:] or SYSTEMS
    if not set(systems) <= set(SYSTEMS):
        sys.exit(f"{__doc__}\nThe systems are {', '.join(SYSTEMS)}.")
    subprocess.run(["cargo", "build", "--release", "--quiet"], cwd=ROOT, check=True)
    if not ENVIRONMENT.exists():
        subprocess.run([sys.executable, "-m", "venv", ENVIRONMENT], check=True)
    subprocess.run([ENVIRONMENT / "bin" / "pip", "install", "--quiet", *PACKAGES], check=True)
    with tempfile.TemporaryDirectory() as folder:
        write_text(Path(folder))
        results = [measure(system, Path(folder)) for system in systems]
    print(f"| What | {' | '.join(systems)} |\n|---|{'---|' * len(systems)}")
    for row, title in ROWS.items():
        cells = [
            f"{each[row]:,.0f}" if each.get(row, 0) >= 100 else f"{each[row]:.3g}" if row in each else ""
            for each in results
        ]
        print(f"| {title} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
