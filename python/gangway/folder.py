"""Which files of a folder are uploaded."""

import os
from collections.abc import Iterator
from pathlib import Path

from gangway import gitignore

# The one that counts most comes first. Each has where, in a whole path, the part below its `.gitignore` starts.
Rules = list[tuple[int, gitignore.Rule]]


def walk(folder: Path, base: Path) -> Iterator[Path]:
    """What is in it, in order, but for what is hidden or named by a `.gitignore`.

    Those above it count up to the top of its repository, or outside one up to `base`, the job's folder.
    """
    top = next((above for above in [folder, *folder.parents] if (above / ".git").exists()), base)
    return _walk(folder, [rule for above in folder.parents if above.is_relative_to(top) for rule in _rules_in(above)])


def is_emptied(folder: Path, base: Path) -> bool:
    """Whether it has files, and none of them would be uploaded."""
    return all(map(_is_folder, walk(folder, base))) and any(files for _, _, files in os.walk(folder))


def _walk(folder: Path, outer: Rules) -> Iterator[Path]:
    rules = _rules_in(folder) + outer
    for path in sorted(folder.iterdir()):
        is_folder = _is_folder(path)
        if not (path.name.startswith(".") or _is_ignored(os.fsencode(path), is_folder, rules)):
            yield path
            if is_folder:
                yield from _walk(path, rules)


def _is_ignored(path: bytes, is_folder: bool, rules: Rules) -> bool:
    for start, rule in rules:
        if (is_folder or not rule.only_folders) and rule.pattern.fullmatch(path[start:]):
            return rule.ignores
    return False


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _rules_in(folder: Path) -> Rules:
    start = len(os.fsencode(folder).rstrip(b"/")) + 1
    return [(start, rule) for rule in gitignore.read(folder / ".gitignore")]
