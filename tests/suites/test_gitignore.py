"""The command and the Python client upload the files of a folder that git would add."""

import os
import random
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import ROOT

sys.path.insert(0, str(ROOT / "python"))
import gangway  # noqa: E402

NAMES = ["a", "b1", "A.log", "a b", "a ", "#a", "!a", "[a]", "{a,b}", "a\\b", "-", "]", "é", "*", "^", "__pycache__"]
PARTS = r"""a b1 A .log * * * ? / / /**/ \* \# \! \\ \  \[ [ ] { } , é - [a-b] [!a] [^a] []] [b-a] [a-] [\]] [/]
    [!-] [A-\]] [[:digit:]] [[:upper:][:punct:]] [![:alpha:]] [[:space:]] [[:nope:]] {a,b} __pycache__""".split()
WRITTEN = [
    "*[[:digit:]]",
    "*\n!*/\n!a",
    "a/\n!a/a",
    "a/*\n!a/a",
    "a/**\n!b1",
    "/*\n!/a",
    "**/a/**",
    "**",
    "\ufeffa\r\n\r\n# b1\r\n",
    "a  \nb1\t",
    "a\\ ",
    "a\\",
    " a",
    "!\n/\n//\n./a",
    "a\x0cb1\u2028-",
    "??",
]
LIST = ["find", "tree", "!", "-type", "d", "-print0"]


def random_rules(rng):
    def line():
        body = "".join(rng.choices(PARTS, k=rng.choice([1, 1, 2, 2, 3, 4])))
        # Versions of git differ on two stars within a name.
        body = "*" if "**" in body.replace("/**/", "/") else body
        return rng.choice(["", "", "", "!", "/", "**/"]) + body + rng.choice(["", "", "", "", "/", " ", "\r", "/**"])

    return "\n".join(line() for _ in range(rng.randint(1, 3)))


def make_tree(seed):
    rng = random.Random(seed)
    for case, rules in enumerate(WRITTEN + [random_rules(rng) for _ in range(150)]):
        top = Path("tree", str(case))
        for folder, inner in [(top, ["a", "__pycache__"]), (top / "a", ["b1"]), (top / "a/b1", [])]:
            folder.mkdir(parents=True)
            for name in set(NAMES) - set(inner):
                (folder / name).touch()
        (top / "__pycache__").mkdir()
        (top / "__pycache__/a").touch()
        (top / "link").symlink_to("a")
        (top / ".gitignore").write_bytes(rules.encode())
        (top / "a/.gitignore").write_bytes(random_rules(rng).encode() if rng.random() < 0.2 else b"")


def test_both_clients_upload_what_git_would_add(cluster, monkeypatch):
    monkeypatch.chdir(cluster.folder)
    cluster.start_scheduler()
    cluster.start_executor("e1")
    make_tree(int(os.environ.get("GANGWAY_SEED", 1)))
    Path(".gitignore").write_text("tree/1?/-\n")
    subprocess.run(["git", "init", "-q"], check=True)
    added = subprocess.check_output(["git", "ls-files", "-zo", "--exclude-per-directory=.gitignore", "tree"])
    expected = {name for name in added.decode().split("\0") if "/." not in name}
    with gangway.connect(cluster.access) as client:
        by_python = client.submit(gangway.Job().stage("a", LIST, artifacts=["tree"])).read_text()
    by_command = cluster.gangway("run", "--artifact=tree", "--", *LIST)
    wrong = {}
    for who, listed in [("python", by_python), ("command", by_command)]:
        for name in set(listed.split("\0")) ^ expected:
            top = Path(*Path(name).parts[:2])
            wrong[who, (top / ".gitignore").read_bytes(), (top / "a/.gitignore").read_bytes()] = name
    assert not wrong, "\n".join(map(str, wrong.items()))


def test_python_warns_of_a_folder_that_is_sent_empty(cluster, monkeypatch):
    monkeypatch.chdir(cluster.folder)
    cluster.start_scheduler()
    Path("data").mkdir()
    Path("data/.gitignore").write_text("*")
    Path("data/model").touch()
    with gangway.connect(cluster.access) as client, pytest.warns(UserWarning, match="data is sent empty"):
        client.submit(gangway.Job().stage("a", "true", artifacts=["data"]))
