# Made from common/src/job_file/syntax.rs by `GANGWAY_REMAKE=1 cargo test -p gangway-common --test fields`.
"""The fields of a job file, as keyword arguments."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any, Literal, TypedDict

from gangway.access import StrPath


class StageFields(TypedDict, total=False):
    input: StrPath | Sequence[StrPath]
    """Globs, URIs or `-`, whose files are divided among the tasks."""
    tasks: int
    """How many tasks run the command. The default is 1."""
    each: Sequence[StrPath | int] | Mapping[str, Any]
    """A task for each item, in place of `tasks`: a list, `{glob: PATTERN}` or `{lines: FILE}`."""
    max_parallel: int
    """The most of its tasks that may run at a time."""
    from_: str | Mapping[str, Any] | Sequence[str | Mapping[str, Any]]
    """The stages whose stdout it reads."""
    partition: Literal["hash", "spread", "broadcast", "forward"]
    """Which task gets which record of `from`."""
    key: str | int
    """The field or column that `hash` goes by."""
    separator: str
    """The character that separates the fields of a record."""
    materialize: bool
    """In a pipelined job, sends the data of `from` through files."""
    records: Literal["lines", "nul", "jsonl", "bytes", "csv"]
    """The format of its records."""
    after: str | Mapping[str, Any] | Sequence[str | Mapping[str, Any]]
    """Stages that must succeed first, and pass no data."""
    output: StrPath
    """A folder, or a URI in an object store, for its stdout."""
    overwrite: bool
    """Replaces an earlier result in `output`."""
    gang: bool
    """Its tasks talk to each other, so they start together."""
    tasks_per_executor: int
    """For a `gang` stage, exactly how many tasks go on each executor."""
    exclusive: bool
    """In a pipelined region, gives its tasks slots of their own."""
    vcores: int
    """The vcores of each task. The default is 1."""
    memory: str
    """The memory of each task, with a unit, such as 512MiB."""
    resources: Mapping[str, int]
    """The named resources of each task, such as `gpu`."""
    node_selector: Mapping[str, str]
    """Labels that an executor must have."""
    affinity: Mapping[str, Any]
    """Node affinity, as in a pod spec."""
    tolerations: Sequence[Mapping[str, Any]]
    """Taints that do not keep tasks away, as in a pod spec."""
    pausable: bool
    """Its tasks may be stopped and continued later, to make way for a gang."""
    restartable: bool
    """Its tasks may be ended and run again, to make way for a gang."""
    rerun: bool
    """Whether a task that is lost with its executor may run again. The default is true."""
    retries: int
    """Extra attempts after a failure. The default is 0."""
    time_limit: str | timedelta
    """How long each attempt may run, not counting time spent paused."""
    success: int | Sequence[int]
    """The exit codes that count as success. The default is 0 alone."""
    secrets: str | Sequence[str]
    """Names of variables whose values the executor looks up."""
    artifacts: StrPath | Mapping[str, Any] | Sequence[StrPath | Mapping[str, Any]]
    """Files to upload or fetch into a private folder, in which the tasks then run."""
    env: Mapping[str, str]
    """Variables to add to the task's environment."""
    workdir: StrPath
    """The folder that the tasks run in."""


class JobFields(TypedDict, total=False):
    mode: Literal["blocking", "pipelined"]
    """Whether connected stages run one after another, or together."""
    priority: int
    """Higher goes first. The default is 0."""
    fallback_after: str | timedelta
    """Pipelined stages that have waited this long to start together run one after another instead."""
    on_failure: Literal["stop", "continue"]
    """Whether a failed task stops the job, or all that does not depend on it goes on."""
    node_selector: Mapping[str, str]
    """Labels that an executor must have."""
    affinity: Mapping[str, Any]
    """Node affinity, as in a pod spec."""
    tolerations: Sequence[Mapping[str, Any]]
    """Taints that do not keep tasks away, as in a pod spec."""
    defaults: StageFields
    """Stage fields that apply to every stage."""
