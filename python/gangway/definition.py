"""Builds a job. The fields are those of a job file, and only the scheduler checks them."""

import json
import os
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any, Literal, Self, TypedDict, Unpack

from gangway.access import StrPath

Duration = str | timedelta
Entry = str | Mapping[str, Any]


class Placement(TypedDict, total=False):
    node_selector: Mapping[str, str]
    affinity: Mapping[str, Any]
    tolerations: Sequence[Mapping[str, Any]]


class StageFields(Placement, total=False):
    tasks: int
    each: Sequence[StrPath | int] | Mapping[str, Any]
    max_parallel: int
    input: StrPath | Sequence[StrPath]
    from_: Entry | Sequence[Entry]
    partition: Literal["hash", "spread", "broadcast", "forward"]
    key: str | int
    separator: str
    materialize: bool
    records: Literal["lines", "nul", "bytes", "csv", "jsonl"]
    after: Entry | Sequence[Entry]
    output: StrPath
    overwrite: bool
    gang: bool
    tasks_per_executor: int
    exclusive: bool
    vcores: int
    memory: str
    resources: Mapping[str, int]
    pausable: bool
    restartable: bool
    rerun: bool
    retries: int
    time_limit: Duration
    success: Sequence[int]
    secrets: Sequence[str]
    artifacts: Sequence[StrPath | Mapping[str, Any]]
    env: Mapping[str, str]
    workdir: StrPath


class JobFields(Placement, total=False):
    mode: Literal["blocking", "pipelined"]
    priority: int
    fallback_after: Duration
    on_failure: Literal["stop", "continue"]
    defaults: StageFields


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
