"""Which files of a folder are uploaded."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

from pathspec import GitIgnoreSpec

# Each `.gitignore` with its folder, from the nearest up.
Rules = list[tuple[Path, GitIgnoreSpec]]


def walk(folder: Path, base: Path) -> Iterator[Path]:
    """What is in it, in order, but for what is hidden or named by a `.gitignore`.

    Those above it count up to the top of its repository, or outside one up to `base`, the job's folder.
    """
    top = next((above for above in [folder, *folder.parents] if (above / ".git").exists()), base)
    rules = []
    for above in (above for above in folder.parents if above.is_relative_to(top)):
        # A folder that is named on purpose is sent even if it is ignored itself.
        own = f"{folder.relative_to(above)}/"
        rules.append((above, GitIgnoreSpec([one for one in _rules_in(above).patterns if not one.match_file(own)])))
    return _walk(folder, rules)


def _walk(folder: Path, outer: Rules) -> Iterator[Path]:
    rules = [(folder, _rules_in(folder)), *outer]
    for path in sorted(folder.iterdir()):
        slash = "/" if path.is_dir() and not path.is_symlink() else ""
        verdicts = (spec.check_file(f"{path.relative_to(above)}{slash}").include for above, spec in rules)
        is_ignored = next((verdict for verdict in verdicts if verdict is not None), False)
        if not (is_ignored or path.name.startswith(".") or path.name == "__pycache__"):
            yield path
            if slash:
                yield from _walk(path, rules)


def _rules_in(folder: Path) -> GitIgnoreSpec:
    """As in git, a line that makes no sense matches nothing."""
    file, spec = folder / ".gitignore", GitIgnoreSpec([])
    for line in file.read_text("utf-8-sig", "replace").splitlines() if file.is_file() else []:
        with contextlib.suppress(ValueError, re.error):
            spec += GitIgnoreSpec.from_lines([line])
    return spec
