from harness import cluster, median, peak_mib, timed

from systems.workloads import COUNT, PAUSE, READ, SPLIT, STREAM_MB, TEXT, TEXT_MB, TRUE, WRITE, record

with cluster([2]) as live:
    record("rate", 10_000 / median(lambda: live.gangway("run", "-n", "10000", "--", TRUE), 3))
    record("api", 1000 * live.load("latency", 31, round(1000 * PAUSE)))
    record("api_busy", 1000 * live.load("latency", 301, 0))
    record("cli", 1000 * median(lambda: live.gangway("run", "--", TRUE), 31, PAUSE))
    record("cli_busy", 1000 * median(lambda: live.gangway("run", "--", TRUE), 101))
    record("cold", 1000 * median(lambda: live.gangway("run", "--local", "--", TRUE), 11, PAUSE))
    chain = live.job_file(
        [{"name": f"s{step}", "run": [TRUE], "after": [f"s{step - 1}"][:step]} for step in range(500)]
    )
    record("chain", 500 / median(lambda: live.gangway("run", chain), 3))
    split = {"name": "split", "tasks": 2, "input": str(TEXT), "run": SPLIT}
    count = {"name": "count", "tasks": 2, "from": "split", "partition": "hash", "run": COUNT}
    record("words", TEXT_MB / median(lambda: live.gangway("run", live.job_file([split, count], "pipelined")), 3))

with cluster([1, 1]) as live:
    edge = live.job_file(
        [{"name": "a", "run": WRITE}, {"name": "b", "from": "a", "exclusive": True, "run": READ}], "pipelined"
    )
    record("stream", STREAM_MB / median(lambda: live.gangway("run", edge), 3))

with cluster([8]) as live:
    record("gang", 1000 * live.load("latency", 31, round(1000 * PAUSE), 8))

with cluster([]) as live:
    record("million", timed(lambda: live.gangway("submit", "-n", "1000000", "--", TRUE)))
    record("million_mib", peak_mib(live.scheduler.pid))
    record("submissions", live.load("submit", 64, 500))

with cluster([]) as live:
    live.add_idlers(8, 8)
    record("dispatch", 1_000_000 / median(lambda: live.gangway("run", "-n", "1000000", "--", TRUE), 3))
