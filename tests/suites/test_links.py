"""Every relative link in the Markdown files leads to a file, and to a heading if it names one."""

import re
import subprocess
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from conftest import ROOT


def without_code_blocks(page: Path) -> str:
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.S | re.M)


def anchors(page: Path) -> Iterator[str]:
    """As GitHub makes them from headings. It numbers those that repeat."""
    seen: Counter[str] = Counter()
    for heading in re.findall(r"^#+ +(.*)", without_code_blocks(page), flags=re.M):
        anchor = re.sub(r"[^\w -]", "", heading.strip().lower()).replace(" ", "-")
        yield f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor
        seen[anchor] += 1


def broken_links(page: Path) -> Iterator[str]:
    prose = re.sub(r"`[^`\n]*`", "", without_code_blocks(page))
    for link in re.findall(r"\]\(([^)\s]+)", prose):
        if re.match(r"[a-z]+:", link):
            continue
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and target.suffix == ".md" and anchor not in anchors(target)):
            yield link


def test_every_link_resolves() -> None:
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard", "*.md"]
    pages = subprocess.check_output(listing, cwd=ROOT, text=True).splitlines()
    assert "README.md" in pages
    assert [f"{page}: {link}" for page in pages for link in broken_links(ROOT / page)] == []


def test_a_missing_file_or_heading_is_noticed(tmp_path: Path) -> None:
    (tmp_path / "a.md").write_text("# Where `fair` loses\n```sh\n# comment\n```\n")
    good = ["a.md", "a.md#where-fair-loses", "#here", "https://example.org/b.md"]
    bad = ["b.md", "a.md#comment", "#where-fair-loses"]
    (tmp_path / "page.md").write_text("## Here\n" + "".join(f"[`text`]({link})\n" for link in good + bad))
    assert list(broken_links(tmp_path / "page.md")) == bad
