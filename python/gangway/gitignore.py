"""Reads a `.gitignore` as git does. The libraries for this differ from it in classes, escapes and folders."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

CLASSES = {
    b"alnum": rb"0-9A-Za-z",
    b"alpha": rb"A-Za-z",
    b"blank": rb" \t",
    b"cntrl": rb"\x00-\x1f\x7f",
    b"digit": rb"0-9",
    b"graph": rb"!-~",
    b"lower": rb"a-z",
    b"print": rb" -~",
    b"punct": rb"!-/:-@\[-`{-~",
    b"space": rb" \t\n\r",
    b"upper": rb"A-Z",
    b"xdigit": rb"0-9A-Fa-f",
}
CLASS = rb"\[:(?P<name>[^\]]*):\]"
MEMBER = re.compile(CLASS + rb"|\\?(?P<first>.)(?:-\\?(?P<last>.))?", re.S)
PART = re.compile(
    rb"(?P<folders>(?<![^/])\*\*+/)|(?P<rest>(?<![^/])\*\*+\Z)|(?P<star>\*+)|(?P<any>\?)"
    rb"|\[(?P<negated>[!^]?+)(?P<members>\]?+(?:"
    + CLASS
    + rb"|\\.|[^\]\\])*+)\]|(?P<broken>\[|\\\Z)|\\?(?P<literal>.)",
    re.S,
)
WILDCARDS = {"folders": rb"(?:.*/)?", "rest": rb".*", "star": rb"[^/]*", "any": rb"[^/]"}
NOTHING = rb"(?!)"


@dataclass(frozen=True)
class Rule:
    pattern: re.Pattern[bytes]
    ignores: bool
    only_folders: bool


def read(file: Path) -> Iterator[Rule]:
    """Its rules, the one that counts most first. They match paths from the file's folder."""
    text = file.read_bytes().removeprefix(b"\xef\xbb\xbf") if file.is_file() else b""
    for line in reversed(text.split(b"\n")):
        # Spaces at the end count only after a backslash.
        line = re.sub(rb"(\\.)| +\Z", rb"\1", line.removesuffix(b"\r"))
        if line and not line.startswith(b"#"):
            glob = line.removeprefix(b"!").removesuffix(b"/")
            start = b"" if b"/" in glob else WILDCARDS["folders"]
            pattern = start + b"".join(map(_part, PART.finditer(glob.removeprefix(b"/"))))
            yield Rule(re.compile(pattern, re.S), not line.startswith(b"!"), line.endswith(b"/"))


def _part(part: re.Match[bytes]) -> bytes:
    if part["literal"]:
        return re.escape(part["literal"])
    if part["members"]:
        members = list(MEMBER.finditer(part["members"]))
        if all(member["name"] in (None, *CLASSES) for member in members):
            return b"(?!/)[" + (b"^" if part["negated"] else b"") + b"".join(map(_member, members)) + b"]"
    return WILDCARDS.get(part.lastgroup or "", NOTHING)


def _member(member: re.Match[bytes]) -> bytes:
    if member["name"]:
        return CLASSES[member["name"]]
    first = member["first"][0]
    return rb"\x%02x-\x%02x" % (first, max(first, (member["last"] or b"\0")[0]))
