"""A scheduler whose clock is set back. It needs faketime."""

import subprocess

from conftest import until


def test_a_gang_still_starves_after_a_restart_with_the_clock_an_hour_back(cluster):
    cluster.start_scheduler("--starvation-threshold=1h")
    cluster.start_executor("e1", "--vcores=2")
    cluster.submit("--", "sleep", "1000")
    gang = cluster.submit("--gang", "-n", 2, "--", "true")
    # The command itself would stay as the parent, and not pass a kill on.
    library = subprocess.check_output(["faketime", "-m", "-f", "-1h", "printenv", "LD_PRELOAD"], text=True).strip()
    cluster.env |= {"LD_PRELOAD": library, "FAKETIME": "-1h", "FAKETIME_DONT_FAKE_MONOTONIC": "1"}
    cluster.start_scheduler("--starvation-threshold=1s")
    until("the gang has reserved", lambda: cluster.json("why", gang)["waits"][0]["reason"] == "draining")
    assert "behind the journal" in (cluster.folder / "scheduler.log").read_text()
