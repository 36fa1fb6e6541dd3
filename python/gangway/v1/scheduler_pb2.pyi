from google.protobuf import timestamp_pb2 as _timestamp_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Mode(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    MODE_UNSPECIFIED: _ClassVar[Mode]
    MODE_BLOCKING: _ClassVar[Mode]
    MODE_PIPELINED: _ClassVar[Mode]

class JobState(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    JOB_STATE_UNSPECIFIED: _ClassVar[JobState]
    JOB_STATE_QUEUED: _ClassVar[JobState]
    JOB_STATE_RUNNING: _ClassVar[JobState]
    JOB_STATE_SUCCEEDED: _ClassVar[JobState]
    JOB_STATE_FAILED: _ClassVar[JobState]
    JOB_STATE_CANCELLED: _ClassVar[JobState]

class TaskState(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    TASK_STATE_UNSPECIFIED: _ClassVar[TaskState]
    TASK_STATE_WAITING: _ClassVar[TaskState]
    TASK_STATE_RUNNING: _ClassVar[TaskState]
    TASK_STATE_PAUSED: _ClassVar[TaskState]
    TASK_STATE_SUCCEEDED: _ClassVar[TaskState]
    TASK_STATE_FAILED: _ClassVar[TaskState]
    TASK_STATE_SKIPPED: _ClassVar[TaskState]
    TASK_STATE_CANCELLED: _ClassVar[TaskState]

class WaitReason(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    WAIT_REASON_UNSPECIFIED: _ClassVar[WaitReason]
    WAIT_REASON_NO_EXECUTORS: _ClassVar[WaitReason]
    WAIT_REASON_IMPOSSIBLE: _ClassVar[WaitReason]
    WAIT_REASON_QUEUED: _ClassVar[WaitReason]
    WAIT_REASON_BEHIND: _ClassVar[WaitReason]
    WAIT_REASON_DRAINING: _ClassVar[WaitReason]
    WAIT_REASON_MAKING_WAY: _ClassVar[WaitReason]
    WAIT_REASON_STALLED: _ClassVar[WaitReason]
    WAIT_REASON_BLOCKING_TURN: _ClassVar[WaitReason]
    WAIT_REASON_BUSY: _ClassVar[WaitReason]
    WAIT_REASON_RESERVED: _ClassVar[WaitReason]
    WAIT_REASON_UPSTREAM: _ClassVar[WaitReason]
    WAIT_REASON_RESOLVING_INPUT: _ClassVar[WaitReason]
    WAIT_REASON_STARTING: _ClassVar[WaitReason]
    WAIT_REASON_PAUSED: _ClassVar[WaitReason]
    WAIT_REASON_EXECUTOR_SILENT: _ClassVar[WaitReason]
    WAIT_REASON_RECOVERING: _ClassVar[WaitReason]
    WAIT_REASON_STOPPING: _ClassVar[WaitReason]
    WAIT_REASON_MAX_PARALLEL: _ClassVar[WaitReason]
    WAIT_REASON_WRITING_MANIFEST: _ClassVar[WaitReason]
    WAIT_REASON_GROWING: _ClassVar[WaitReason]

class ExecutorState(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    EXECUTOR_STATE_UNSPECIFIED: _ClassVar[ExecutorState]
    EXECUTOR_STATE_READY: _ClassVar[ExecutorState]
    EXECUTOR_STATE_DRAINING: _ClassVar[ExecutorState]
    EXECUTOR_STATE_DRAINED: _ClassVar[ExecutorState]
    EXECUTOR_STATE_DISCONNECTED: _ClassVar[ExecutorState]
    EXECUTOR_STATE_AVOIDED: _ClassVar[ExecutorState]
    EXECUTOR_STATE_SET_ASIDE: _ClassVar[ExecutorState]
    EXECUTOR_STATE_UNHEALTHY: _ClassVar[ExecutorState]
    EXECUTOR_STATE_DOWN: _ClassVar[ExecutorState]
MODE_UNSPECIFIED: Mode
MODE_BLOCKING: Mode
MODE_PIPELINED: Mode
JOB_STATE_UNSPECIFIED: JobState
JOB_STATE_QUEUED: JobState
JOB_STATE_RUNNING: JobState
JOB_STATE_SUCCEEDED: JobState
JOB_STATE_FAILED: JobState
JOB_STATE_CANCELLED: JobState
TASK_STATE_UNSPECIFIED: TaskState
TASK_STATE_WAITING: TaskState
TASK_STATE_RUNNING: TaskState
TASK_STATE_PAUSED: TaskState
TASK_STATE_SUCCEEDED: TaskState
TASK_STATE_FAILED: TaskState
TASK_STATE_SKIPPED: TaskState
TASK_STATE_CANCELLED: TaskState
WAIT_REASON_UNSPECIFIED: WaitReason
WAIT_REASON_NO_EXECUTORS: WaitReason
WAIT_REASON_IMPOSSIBLE: WaitReason
WAIT_REASON_QUEUED: WaitReason
WAIT_REASON_BEHIND: WaitReason
WAIT_REASON_DRAINING: WaitReason
WAIT_REASON_MAKING_WAY: WaitReason
WAIT_REASON_STALLED: WaitReason
WAIT_REASON_BLOCKING_TURN: WaitReason
WAIT_REASON_BUSY: WaitReason
WAIT_REASON_RESERVED: WaitReason
WAIT_REASON_UPSTREAM: WaitReason
WAIT_REASON_RESOLVING_INPUT: WaitReason
WAIT_REASON_STARTING: WaitReason
WAIT_REASON_PAUSED: WaitReason
WAIT_REASON_EXECUTOR_SILENT: WaitReason
WAIT_REASON_RECOVERING: WaitReason
WAIT_REASON_STOPPING: WaitReason
WAIT_REASON_MAX_PARALLEL: WaitReason
WAIT_REASON_WRITING_MANIFEST: WaitReason
WAIT_REASON_GROWING: WaitReason
EXECUTOR_STATE_UNSPECIFIED: ExecutorState
EXECUTOR_STATE_READY: ExecutorState
EXECUTOR_STATE_DRAINING: ExecutorState
EXECUTOR_STATE_DRAINED: ExecutorState
EXECUTOR_STATE_DISCONNECTED: ExecutorState
EXECUTOR_STATE_AVOIDED: ExecutorState
EXECUTOR_STATE_SET_ASIDE: ExecutorState
EXECUTOR_STATE_UNHEALTHY: ExecutorState
EXECUTOR_STATE_DOWN: ExecutorState

class JobRef(_message.Message):
    __slots__ = ("id",)
    ID_FIELD_NUMBER: _ClassVar[int]
    id: str
    def __init__(self, id: _Optional[str] = ...) -> None: ...

class SubmitJobRequest(_message.Message):
    __slots__ = ("definition", "source", "workdir", "key", "name", "mode", "priority", "fallback_after_seconds", "uploads", "keep_until_read")
    DEFINITION_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    WORKDIR_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    MODE_FIELD_NUMBER: _ClassVar[int]
    PRIORITY_FIELD_NUMBER: _ClassVar[int]
    FALLBACK_AFTER_SECONDS_FIELD_NUMBER: _ClassVar[int]
    UPLOADS_FIELD_NUMBER: _ClassVar[int]
    KEEP_UNTIL_READ_FIELD_NUMBER: _ClassVar[int]
    definition: str
    source: str
    workdir: str
    key: str
    name: str
    mode: Mode
    priority: int
    fallback_after_seconds: float
    uploads: _containers.RepeatedCompositeFieldContainer[Upload]
    keep_until_read: bool
    def __init__(self, definition: _Optional[str] = ..., source: _Optional[str] = ..., workdir: _Optional[str] = ..., key: _Optional[str] = ..., name: _Optional[str] = ..., mode: _Optional[_Union[Mode, str]] = ..., priority: _Optional[int] = ..., fallback_after_seconds: _Optional[float] = ..., uploads: _Optional[_Iterable[_Union[Upload, _Mapping]]] = ..., keep_until_read: bool = ...) -> None: ...

class Upload(_message.Message):
    __slots__ = ("path", "sha256", "folder")
    PATH_FIELD_NUMBER: _ClassVar[int]
    SHA256_FIELD_NUMBER: _ClassVar[int]
    FOLDER_FIELD_NUMBER: _ClassVar[int]
    path: str
    sha256: str
    folder: bool
    def __init__(self, path: _Optional[str] = ..., sha256: _Optional[str] = ..., folder: bool = ...) -> None: ...

class UploadPart(_message.Message):
    __slots__ = ("sha256", "data")
    SHA256_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    sha256: str
    data: bytes
    def __init__(self, sha256: _Optional[str] = ..., data: _Optional[bytes] = ...) -> None: ...

class UploadRef(_message.Message):
    __slots__ = ("sha256",)
    SHA256_FIELD_NUMBER: _ClassVar[int]
    sha256: str
    def __init__(self, sha256: _Optional[str] = ...) -> None: ...

class UploadFound(_message.Message):
    __slots__ = ("found",)
    FOUND_FIELD_NUMBER: _ClassVar[int]
    found: bool
    def __init__(self, found: bool = ...) -> None: ...

class Job(_message.Message):
    __slots__ = ("id", "name", "state", "mode", "priority", "queued_at", "started_at", "finished_at", "num_executors", "error", "stages", "failed_task")
    ID_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    MODE_FIELD_NUMBER: _ClassVar[int]
    PRIORITY_FIELD_NUMBER: _ClassVar[int]
    QUEUED_AT_FIELD_NUMBER: _ClassVar[int]
    STARTED_AT_FIELD_NUMBER: _ClassVar[int]
    FINISHED_AT_FIELD_NUMBER: _ClassVar[int]
    NUM_EXECUTORS_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    STAGES_FIELD_NUMBER: _ClassVar[int]
    FAILED_TASK_FIELD_NUMBER: _ClassVar[int]
    id: str
    name: str
    state: JobState
    mode: Mode
    priority: int
    queued_at: _timestamp_pb2.Timestamp
    started_at: _timestamp_pb2.Timestamp
    finished_at: _timestamp_pb2.Timestamp
    num_executors: int
    error: str
    stages: _containers.RepeatedCompositeFieldContainer[Stage]
    failed_task: FailedTask
    def __init__(self, id: _Optional[str] = ..., name: _Optional[str] = ..., state: _Optional[_Union[JobState, str]] = ..., mode: _Optional[_Union[Mode, str]] = ..., priority: _Optional[int] = ..., queued_at: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., started_at: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., finished_at: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., num_executors: _Optional[int] = ..., error: _Optional[str] = ..., stages: _Optional[_Iterable[_Union[Stage, _Mapping]]] = ..., failed_task: _Optional[_Union[FailedTask, _Mapping]] = ...) -> None: ...

class FailedTask(_message.Message):
    __slots__ = ("stage", "task", "stdout", "stderr", "stdout_is_kept")
    STAGE_FIELD_NUMBER: _ClassVar[int]
    TASK_FIELD_NUMBER: _ClassVar[int]
    STDOUT_FIELD_NUMBER: _ClassVar[int]
    STDERR_FIELD_NUMBER: _ClassVar[int]
    STDOUT_IS_KEPT_FIELD_NUMBER: _ClassVar[int]
    stage: str
    task: int
    stdout: str
    stderr: str
    stdout_is_kept: bool
    def __init__(self, stage: _Optional[str] = ..., task: _Optional[int] = ..., stdout: _Optional[str] = ..., stderr: _Optional[str] = ..., stdout_is_kept: bool = ...) -> None: ...

class Stage(_message.Message):
    __slots__ = ("name", "tasks", "running", "paused", "succeeded", "failed", "skipped", "gang", "fell_back", "region", "ready_at", "vcores", "pausable", "restartable", "time_limit_seconds", "memory_bytes", "resources", "uncounted", "peak_memory_bytes", "cpu_seconds", "cancelled")
    class ResourcesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    TASKS_FIELD_NUMBER: _ClassVar[int]
    RUNNING_FIELD_NUMBER: _ClassVar[int]
    PAUSED_FIELD_NUMBER: _ClassVar[int]
    SUCCEEDED_FIELD_NUMBER: _ClassVar[int]
    FAILED_FIELD_NUMBER: _ClassVar[int]
    SKIPPED_FIELD_NUMBER: _ClassVar[int]
    GANG_FIELD_NUMBER: _ClassVar[int]
    FELL_BACK_FIELD_NUMBER: _ClassVar[int]
    REGION_FIELD_NUMBER: _ClassVar[int]
    READY_AT_FIELD_NUMBER: _ClassVar[int]
    VCORES_FIELD_NUMBER: _ClassVar[int]
    PAUSABLE_FIELD_NUMBER: _ClassVar[int]
    RESTARTABLE_FIELD_NUMBER: _ClassVar[int]
    TIME_LIMIT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    RESOURCES_FIELD_NUMBER: _ClassVar[int]
    UNCOUNTED_FIELD_NUMBER: _ClassVar[int]
    PEAK_MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    CPU_SECONDS_FIELD_NUMBER: _ClassVar[int]
    CANCELLED_FIELD_NUMBER: _ClassVar[int]
    name: str
    tasks: int
    running: int
    paused: int
    succeeded: int
    failed: int
    skipped: int
    gang: bool
    fell_back: bool
    region: str
    ready_at: _timestamp_pb2.Timestamp
    vcores: int
    pausable: bool
    restartable: bool
    time_limit_seconds: float
    memory_bytes: int
    resources: _containers.ScalarMap[str, int]
    uncounted: bool
    peak_memory_bytes: int
    cpu_seconds: float
    cancelled: int
    def __init__(self, name: _Optional[str] = ..., tasks: _Optional[int] = ..., running: _Optional[int] = ..., paused: _Optional[int] = ..., succeeded: _Optional[int] = ..., failed: _Optional[int] = ..., skipped: _Optional[int] = ..., gang: bool = ..., fell_back: bool = ..., region: _Optional[str] = ..., ready_at: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., vcores: _Optional[int] = ..., pausable: bool = ..., restartable: bool = ..., time_limit_seconds: _Optional[float] = ..., memory_bytes: _Optional[int] = ..., resources: _Optional[_Mapping[str, int]] = ..., uncounted: bool = ..., peak_memory_bytes: _Optional[int] = ..., cpu_seconds: _Optional[float] = ..., cancelled: _Optional[int] = ...) -> None: ...

class ListJobsRequest(_message.Message):
    __slots__ = ("active",)
    ACTIVE_FIELD_NUMBER: _ClassVar[int]
    active: bool
    def __init__(self, active: bool = ...) -> None: ...

class JobList(_message.Message):
    __slots__ = ("jobs",)
    JOBS_FIELD_NUMBER: _ClassVar[int]
    jobs: _containers.RepeatedCompositeFieldContainer[Job]
    def __init__(self, jobs: _Optional[_Iterable[_Union[Job, _Mapping]]] = ...) -> None: ...

class TaskFilter(_message.Message):
    __slots__ = ("job", "stage", "task", "failed", "item")
    JOB_FIELD_NUMBER: _ClassVar[int]
    STAGE_FIELD_NUMBER: _ClassVar[int]
    TASK_FIELD_NUMBER: _ClassVar[int]
    FAILED_FIELD_NUMBER: _ClassVar[int]
    ITEM_FIELD_NUMBER: _ClassVar[int]
    job: str
    stage: str
    task: int
    failed: bool
    item: str
    def __init__(self, job: _Optional[str] = ..., stage: _Optional[str] = ..., task: _Optional[int] = ..., failed: bool = ..., item: _Optional[str] = ...) -> None: ...

class Task(_message.Message):
    __slots__ = ("stage", "task", "state", "attempts", "executor", "started_at", "finished_at", "run_seconds", "error", "exit_code", "pauses", "item", "peak_memory_bytes", "cpu_seconds")
    STAGE_FIELD_NUMBER: _ClassVar[int]
    TASK_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    ATTEMPTS_FIELD_NUMBER: _ClassVar[int]
    EXECUTOR_FIELD_NUMBER: _ClassVar[int]
    STARTED_AT_FIELD_NUMBER: _ClassVar[int]
    FINISHED_AT_FIELD_NUMBER: _ClassVar[int]
    RUN_SECONDS_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    EXIT_CODE_FIELD_NUMBER: _ClassVar[int]
    PAUSES_FIELD_NUMBER: _ClassVar[int]
    ITEM_FIELD_NUMBER: _ClassVar[int]
    PEAK_MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    CPU_SECONDS_FIELD_NUMBER: _ClassVar[int]
    stage: str
    task: int
    state: TaskState
    attempts: int
    executor: str
    started_at: _timestamp_pb2.Timestamp
    finished_at: _timestamp_pb2.Timestamp
    run_seconds: float
    error: str
    exit_code: int
    pauses: _containers.RepeatedCompositeFieldContainer[Pause]
    item: str
    peak_memory_bytes: int
    cpu_seconds: float
    def __init__(self, stage: _Optional[str] = ..., task: _Optional[int] = ..., state: _Optional[_Union[TaskState, str]] = ..., attempts: _Optional[int] = ..., executor: _Optional[str] = ..., started_at: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., finished_at: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., run_seconds: _Optional[float] = ..., error: _Optional[str] = ..., exit_code: _Optional[int] = ..., pauses: _Optional[_Iterable[_Union[Pause, _Mapping]]] = ..., item: _Optional[str] = ..., peak_memory_bytes: _Optional[int] = ..., cpu_seconds: _Optional[float] = ...) -> None: ...

class Pause(_message.Message):
    __slots__ = ("started_at", "finished_at")
    STARTED_AT_FIELD_NUMBER: _ClassVar[int]
    FINISHED_AT_FIELD_NUMBER: _ClassVar[int]
    started_at: _timestamp_pb2.Timestamp
    finished_at: _timestamp_pb2.Timestamp
    def __init__(self, started_at: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., finished_at: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ...) -> None: ...

class TaskList(_message.Message):
    __slots__ = ("tasks",)
    TASKS_FIELD_NUMBER: _ClassVar[int]
    tasks: _containers.RepeatedCompositeFieldContainer[Task]
    def __init__(self, tasks: _Optional[_Iterable[_Union[Task, _Mapping]]] = ...) -> None: ...

class Explanation(_message.Message):
    __slots__ = ("job", "waits")
    JOB_FIELD_NUMBER: _ClassVar[int]
    WAITS_FIELD_NUMBER: _ClassVar[int]
    job: Job
    waits: _containers.RepeatedCompositeFieldContainer[Wait]
    def __init__(self, job: _Optional[_Union[Job, _Mapping]] = ..., waits: _Optional[_Iterable[_Union[Wait, _Mapping]]] = ...) -> None: ...

class Wait(_message.Message):
    __slots__ = ("stages", "reason", "summary", "place", "missing_vcores", "holders", "estimated_start", "advice", "excluded", "pools")
    STAGES_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    SUMMARY_FIELD_NUMBER: _ClassVar[int]
    PLACE_FIELD_NUMBER: _ClassVar[int]
    MISSING_VCORES_FIELD_NUMBER: _ClassVar[int]
    HOLDERS_FIELD_NUMBER: _ClassVar[int]
    ESTIMATED_START_FIELD_NUMBER: _ClassVar[int]
    ADVICE_FIELD_NUMBER: _ClassVar[int]
    EXCLUDED_FIELD_NUMBER: _ClassVar[int]
    POOLS_FIELD_NUMBER: _ClassVar[int]
    stages: _containers.RepeatedScalarFieldContainer[str]
    reason: WaitReason
    summary: str
    place: int
    missing_vcores: int
    holders: _containers.RepeatedCompositeFieldContainer[Holder]
    estimated_start: _timestamp_pb2.Timestamp
    advice: _containers.RepeatedScalarFieldContainer[str]
    excluded: _containers.RepeatedCompositeFieldContainer[Exclusion]
    pools: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, stages: _Optional[_Iterable[str]] = ..., reason: _Optional[_Union[WaitReason, str]] = ..., summary: _Optional[str] = ..., place: _Optional[int] = ..., missing_vcores: _Optional[int] = ..., holders: _Optional[_Iterable[_Union[Holder, _Mapping]]] = ..., estimated_start: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ..., advice: _Optional[_Iterable[str]] = ..., excluded: _Optional[_Iterable[_Union[Exclusion, _Mapping]]] = ..., pools: _Optional[_Iterable[str]] = ...) -> None: ...

class Exclusion(_message.Message):
    __slots__ = ("cause", "count", "executors")
    CAUSE_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    EXECUTORS_FIELD_NUMBER: _ClassVar[int]
    cause: str
    count: int
    executors: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, cause: _Optional[str] = ..., count: _Optional[int] = ..., executors: _Optional[_Iterable[str]] = ...) -> None: ...

class Holder(_message.Message):
    __slots__ = ("job", "name", "vcores")
    JOB_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    VCORES_FIELD_NUMBER: _ClassVar[int]
    job: str
    name: str
    vcores: int
    def __init__(self, job: _Optional[str] = ..., name: _Optional[str] = ..., vcores: _Optional[int] = ...) -> None: ...

class RetryJobRequest(_message.Message):
    __slots__ = ("id", "memory_bytes", "time_limit_seconds", "memory", "time_limit")
    ID_FIELD_NUMBER: _ClassVar[int]
    MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    TIME_LIMIT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    MEMORY_FIELD_NUMBER: _ClassVar[int]
    TIME_LIMIT_FIELD_NUMBER: _ClassVar[int]
    id: str
    memory_bytes: int
    time_limit_seconds: float
    memory: str
    time_limit: str
    def __init__(self, id: _Optional[str] = ..., memory_bytes: _Optional[int] = ..., time_limit_seconds: _Optional[float] = ..., memory: _Optional[str] = ..., time_limit: _Optional[str] = ...) -> None: ...

class ReadOutputRequest(_message.Message):
    __slots__ = ("job", "live", "skip_bytes", "cursor")
    JOB_FIELD_NUMBER: _ClassVar[int]
    LIVE_FIELD_NUMBER: _ClassVar[int]
    SKIP_BYTES_FIELD_NUMBER: _ClassVar[int]
    CURSOR_FIELD_NUMBER: _ClassVar[int]
    job: str
    live: bool
    skip_bytes: int
    cursor: str
    def __init__(self, job: _Optional[str] = ..., live: bool = ..., skip_bytes: _Optional[int] = ..., cursor: _Optional[str] = ...) -> None: ...

class ReadLogsRequest(_message.Message):
    __slots__ = ("filter", "follow", "skip_bytes", "cursor")
    FILTER_FIELD_NUMBER: _ClassVar[int]
    FOLLOW_FIELD_NUMBER: _ClassVar[int]
    SKIP_BYTES_FIELD_NUMBER: _ClassVar[int]
    CURSOR_FIELD_NUMBER: _ClassVar[int]
    filter: TaskFilter
    follow: bool
    skip_bytes: int
    cursor: str
    def __init__(self, filter: _Optional[_Union[TaskFilter, _Mapping]] = ..., follow: bool = ..., skip_bytes: _Optional[int] = ..., cursor: _Optional[str] = ...) -> None: ...

class Chunk(_message.Message):
    __slots__ = ("stage", "task", "attempt", "data")
    STAGE_FIELD_NUMBER: _ClassVar[int]
    TASK_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    stage: str
    task: int
    attempt: int
    data: bytes
    def __init__(self, stage: _Optional[str] = ..., task: _Optional[int] = ..., attempt: _Optional[int] = ..., data: _Optional[bytes] = ...) -> None: ...

class ChunkList(_message.Message):
    __slots__ = ("chunks", "cursor", "job")
    CHUNKS_FIELD_NUMBER: _ClassVar[int]
    CURSOR_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    chunks: _containers.RepeatedCompositeFieldContainer[Chunk]
    cursor: str
    job: Job
    def __init__(self, chunks: _Optional[_Iterable[_Union[Chunk, _Mapping]]] = ..., cursor: _Optional[str] = ..., job: _Optional[_Union[Job, _Mapping]] = ...) -> None: ...

class ListExecutorsRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Executor(_message.Message):
    __slots__ = ("name", "state", "address", "vcores", "used_vcores", "memory_bytes", "used_memory_bytes", "paused_tasks", "reserved_vcores", "reserved_for", "labels", "taints", "resources", "used_resources", "pool", "reason", "version", "protocol", "capabilities")
    class LabelsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    class ResourcesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    class UsedResourcesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    VCORES_FIELD_NUMBER: _ClassVar[int]
    USED_VCORES_FIELD_NUMBER: _ClassVar[int]
    MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    USED_MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    PAUSED_TASKS_FIELD_NUMBER: _ClassVar[int]
    RESERVED_VCORES_FIELD_NUMBER: _ClassVar[int]
    RESERVED_FOR_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    TAINTS_FIELD_NUMBER: _ClassVar[int]
    RESOURCES_FIELD_NUMBER: _ClassVar[int]
    USED_RESOURCES_FIELD_NUMBER: _ClassVar[int]
    POOL_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    PROTOCOL_FIELD_NUMBER: _ClassVar[int]
    CAPABILITIES_FIELD_NUMBER: _ClassVar[int]
    name: str
    state: ExecutorState
    address: str
    vcores: int
    used_vcores: int
    memory_bytes: int
    used_memory_bytes: int
    paused_tasks: int
    reserved_vcores: int
    reserved_for: Holder
    labels: _containers.ScalarMap[str, str]
    taints: _containers.RepeatedScalarFieldContainer[str]
    resources: _containers.ScalarMap[str, int]
    used_resources: _containers.ScalarMap[str, int]
    pool: str
    reason: str
    version: str
    protocol: int
    capabilities: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, name: _Optional[str] = ..., state: _Optional[_Union[ExecutorState, str]] = ..., address: _Optional[str] = ..., vcores: _Optional[int] = ..., used_vcores: _Optional[int] = ..., memory_bytes: _Optional[int] = ..., used_memory_bytes: _Optional[int] = ..., paused_tasks: _Optional[int] = ..., reserved_vcores: _Optional[int] = ..., reserved_for: _Optional[_Union[Holder, _Mapping]] = ..., labels: _Optional[_Mapping[str, str]] = ..., taints: _Optional[_Iterable[str]] = ..., resources: _Optional[_Mapping[str, int]] = ..., used_resources: _Optional[_Mapping[str, int]] = ..., pool: _Optional[str] = ..., reason: _Optional[str] = ..., version: _Optional[str] = ..., protocol: _Optional[int] = ..., capabilities: _Optional[_Iterable[str]] = ...) -> None: ...

class ExecutorList(_message.Message):
    __slots__ = ("executors", "starvation_threshold_seconds")
    EXECUTORS_FIELD_NUMBER: _ClassVar[int]
    STARVATION_THRESHOLD_SECONDS_FIELD_NUMBER: _ClassVar[int]
    executors: _containers.RepeatedCompositeFieldContainer[Executor]
    starvation_threshold_seconds: float
    def __init__(self, executors: _Optional[_Iterable[_Union[Executor, _Mapping]]] = ..., starvation_threshold_seconds: _Optional[float] = ...) -> None: ...

class DrainExecutorRequest(_message.Message):
    __slots__ = ("name", "undo")
    NAME_FIELD_NUMBER: _ClassVar[int]
    UNDO_FIELD_NUMBER: _ClassVar[int]
    name: str
    undo: bool
    def __init__(self, name: _Optional[str] = ..., undo: bool = ...) -> None: ...

class TaintExecutorRequest(_message.Message):
    __slots__ = ("name", "add", "remove")
    NAME_FIELD_NUMBER: _ClassVar[int]
    ADD_FIELD_NUMBER: _ClassVar[int]
    REMOVE_FIELD_NUMBER: _ClassVar[int]
    name: str
    add: _containers.RepeatedScalarFieldContainer[str]
    remove: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, name: _Optional[str] = ..., add: _Optional[_Iterable[str]] = ..., remove: _Optional[_Iterable[str]] = ...) -> None: ...

class RestartExecutorRequest(_message.Message):
    __slots__ = ("name", "ticket")
    NAME_FIELD_NUMBER: _ClassVar[int]
    TICKET_FIELD_NUMBER: _ClassVar[int]
    name: str
    ticket: str
    def __init__(self, name: _Optional[str] = ..., ticket: _Optional[str] = ...) -> None: ...

class Restart(_message.Message):
    __slots__ = ("ticket", "done", "waits_for", "refusal", "version")
    TICKET_FIELD_NUMBER: _ClassVar[int]
    DONE_FIELD_NUMBER: _ClassVar[int]
    WAITS_FOR_FIELD_NUMBER: _ClassVar[int]
    REFUSAL_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    ticket: str
    done: bool
    waits_for: str
    refusal: str
    version: str
    def __init__(self, ticket: _Optional[str] = ..., done: bool = ..., waits_for: _Optional[str] = ..., refusal: _Optional[str] = ..., version: _Optional[str] = ...) -> None: ...

class ListPoolsRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Pool(_message.Message):
    __slots__ = ("name", "provider", "min_executors", "max_executors", "num_executors", "launching", "stopping", "vcores", "idle_timeout_seconds", "waiting_for", "error", "failures", "retry_at")
    NAME_FIELD_NUMBER: _ClassVar[int]
    PROVIDER_FIELD_NUMBER: _ClassVar[int]
    MIN_EXECUTORS_FIELD_NUMBER: _ClassVar[int]
    MAX_EXECUTORS_FIELD_NUMBER: _ClassVar[int]
    NUM_EXECUTORS_FIELD_NUMBER: _ClassVar[int]
    LAUNCHING_FIELD_NUMBER: _ClassVar[int]
    STOPPING_FIELD_NUMBER: _ClassVar[int]
    VCORES_FIELD_NUMBER: _ClassVar[int]
    IDLE_TIMEOUT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    WAITING_FOR_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    FAILURES_FIELD_NUMBER: _ClassVar[int]
    RETRY_AT_FIELD_NUMBER: _ClassVar[int]
    name: str
    provider: str
    min_executors: int
    max_executors: int
    num_executors: int
    launching: int
    stopping: int
    vcores: int
    idle_timeout_seconds: float
    waiting_for: str
    error: str
    failures: int
    retry_at: _timestamp_pb2.Timestamp
    def __init__(self, name: _Optional[str] = ..., provider: _Optional[str] = ..., min_executors: _Optional[int] = ..., max_executors: _Optional[int] = ..., num_executors: _Optional[int] = ..., launching: _Optional[int] = ..., stopping: _Optional[int] = ..., vcores: _Optional[int] = ..., idle_timeout_seconds: _Optional[float] = ..., waiting_for: _Optional[str] = ..., error: _Optional[str] = ..., failures: _Optional[int] = ..., retry_at: _Optional[_Union[_timestamp_pb2.Timestamp, _Mapping]] = ...) -> None: ...

class PoolList(_message.Message):
    __slots__ = ("pools",)
    POOLS_FIELD_NUMBER: _ClassVar[int]
    pools: _containers.RepeatedCompositeFieldContainer[Pool]
    def __init__(self, pools: _Optional[_Iterable[_Union[Pool, _Mapping]]] = ...) -> None: ...
