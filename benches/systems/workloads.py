"""What every system is asked to do."""

import itertools
import json
import random
import string
from pathlib import Path

ROWS = {
    "rate": "`/bin/true` tasks a second, on 2 vcores",
    "dispatch": "Tasks a second to executors that do nothing",
    "api": "One task through the API, ms",
    "api_busy": "The same, back to back",
    "cli": "One task through the CLI, ms",
    "cli_busy": "The same, back to back",
    "submissions": "One-task jobs submitted a second, by concurrent clients",
    "chain": "Dependent tasks in a chain, a second",
    "gang": "A gang of 8 on an idle cluster, ms",
    "cold": "From nothing running to a first result, ms",
    "million": "Submitting a million tasks, s",
    "million_mib": "The scheduler's memory with them, MiB",
    "stream": "One streaming edge between two executors, MB/s",
    "words": "Word count with every word shuffled, MB/s",
}

TRUE = "/bin/true"
# Between requests, so that one is not held up by the one before.
PAUSE = 0.1
TEXT, TEXT_MB = Path("../words.txt").resolve(), 200
SPLIT = "tr -cs a-z '\\n'"
COUNT = "mawk '{ count[$0]++ } END { for (word in count) print word, count[word] }'"
STREAM_MB = 2000
WRITE, READ = f"cat {f'{TEXT} ' * (STREAM_MB // TEXT_MB)}", "cat > /dev/null"


def record(row: str, value: float) -> None:
    with open("results.jsonl", "a") as results:
        print(json.dumps([row, value]), file=results)


def write_text(folder: Path) -> None:
    """Words of a vocabulary of 50,000, as often as Zipf's law has them."""
    random.seed(1)
    words = ["".join(random.choices(string.ascii_lowercase, k=random.randint(2, 9))) for _ in range(50_000)]
    weights = list(itertools.accumulate(1 / rank for rank in range(1, len(words) + 1)))
    text = "".join(" ".join(random.choices(words, cum_weights=weights, k=12)) + "\n" for _ in range(160_000))
    (folder / TEXT.name).write_text((text[:9_999_999] + "\n") * (TEXT_MB // 10))
