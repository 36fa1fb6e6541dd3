"""Builds a job. The fields are those of a job file, and only the scheduler checks them."""

import json
import os
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any, Self, Unpack

from gangway.access import StrPath
from gangway.fields import JobFields, StageFields

__all__ = ["Job", "JobFields", "StageFields"]


class Job:
    def __init__(self, name: str | None = None, **fields: Unpack[JobFields]) -> None:
        self._fields: dict[str, Any] = {"name": name, **fields, "defaults": _spelt(fields.get("defaults", {}))}
        self._stages: list[dict[str, Any]] = []

    def stage(self, name: str, run: str | Sequence[StrPath], **fields: Unpack[StageFields]) -> Self:
        """`run` is a script, or a list that runs with no shell. `from_` stands for `from`."""
        self._stages.append({"name": name, "run": run, **_spelt(fields)})
        return self

    def to_json(self) -> str:
        """As a job file."""
        return json.dumps({**self._fields, "stages": self._stages}, default=_plain)

    def local_paths(self) -> set[str]:
        """The artifacts that must be uploaded with it."""
        paths = set()
        for stage in [self._fields["defaults"], *self._stages]:
            entries = stage.get("artifacts") or []
            for entry in [entries] if isinstance(entries, str | os.PathLike | Mapping) else entries:
                paths.add(os.fspath(entry.get("uri", entry.get("path", "")) if isinstance(entry, Mapping) else entry))
        return {path for path in paths if path and "://" not in path and not path.startswith("file:/")}


def _spelt(fields: StageFields) -> dict[str, Any]:
    return {name.removesuffix("_"): value for name, value in fields.items()}


def _plain(value: Any) -> object:
    if isinstance(value, timedelta):
        return f"{value // timedelta(microseconds=1)}us"
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Sequence) and not isinstance(value, bytes):
        return list(value)
    raise TypeError(f"a job cannot hold a {type(value).__name__}")
