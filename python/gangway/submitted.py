"""A job that the scheduler has."""

from collections.abc import Iterator
from datetime import timedelta

from gangway.connection import Connection
from gangway.errors import Error, JobFailed
from gangway.v1 import scheduler_pb2 as v1


class Submitted:
    def __init__(self, connection: Connection, id: str) -> None:
        self._connection, self._ref, self.id = connection, v1.JobRef(id=id), id

    def __repr__(self) -> str:
        return f"<gangway job {self.id}>"

    def status(self) -> v1.Job:
        return self._connection.call("GetJob", self._ref, v1.Job)

    def watch(self, timeout: float | timedelta | None = None) -> Iterator[v1.Job]:
        """The job now and as it changes, up to its end."""
        seconds = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
        return self._connection.follow("WatchJob", self._ref, v1.Job, seconds)

    def wait(self, timeout: float | timedelta | None = None, *, check: bool = True) -> v1.Job:
        """Raises `JobFailed` unless it succeeds or `check` is off. After a `TimeoutError` the job goes on."""
        status = v1.Job()
        for status in self.watch(timeout):  # noqa: B007
            pass
        if check and status.state != v1.JOB_STATE_SUCCEEDED:
            raise JobFailed(status)
        return status

    def output(self, *, live: bool = False, check: bool = True) -> Iterator[bytes]:
        """Each task's stdout once, in task order, or with `live` as it comes from every attempt.

        At its end it raises `JobFailed` as `wait` does, so that part of a result cannot pass for all of it.
        It raises `Error` if the job is retried or deleted before all is read.
        """
        for page in self._pages("ReadOutput", v1.ReadOutputRequest(job=self.id, live=live)):
            yield from (chunk.data for chunk in page.chunks)
            if page.HasField("job"):
                if check and page.job.state != v1.JOB_STATE_SUCCEEDED:
                    raise JobFailed(page.job)
                return
        raise Error(f"the output of job {self.id} stopped short")

    def read_text(self) -> str:
        """All the output, as UTF-8."""
        return b"".join(self.output()).decode()

    def logs(
        self,
        *,
        follow: bool = False,
        stage: str | None = None,
        task: int | None = None,
        item: str | None = None,
        failed: bool = False,
    ) -> Iterator[v1.Chunk]:
        """Pieces of tasks' stderr, each with its stage and task."""
        which = v1.TaskFilter(job=self.id, stage=stage, task=task, item=item, failed=failed)
        pages = self._pages("ReadLogs", v1.ReadLogsRequest(filter=which, follow=follow))
        return (chunk for page in pages for chunk in page.chunks)

    def tasks(self, *, stage: str | None = None, failed: bool = False) -> list[v1.Task]:
        """Those that have been started."""
        pages = self._connection.follow(
            "ListTasks", v1.TaskFilter(job=self.id, stage=stage, failed=failed), v1.TaskList
        )
        # A listing that broke off begins again.
        return list({(task.stage, task.task): task for page in pages for task in page.tasks}.values())

    def why(self) -> list[v1.Wait]:
        """Why each part is not running. Each has a `summary` and `advice`, in words."""
        return list(self._connection.call("ExplainJob", self._ref, v1.Explanation).waits)

    def cancel(self) -> None:
        """Returns at once. The job is cancelled when its last process has gone."""
        self._connection.call("CancelJob", self._ref, v1.Job)

    def retry(self, *, memory: int | str | None = None, time_limit: float | str | timedelta | None = None) -> None:
        """Keeps what succeeded, and runs the rest again.

        `memory` and `time_limit` are for the stages that failed, and for later ones that had less. They are bytes and
        seconds, or text as in a job file.
        """
        request = v1.RetryJobRequest(id=self.id)
        if isinstance(memory, str):
            request.memory = memory
        elif memory is not None:
            request.memory_bytes = memory
        if isinstance(time_limit, str):
            request.time_limit = time_limit
        elif time_limit is not None:
            request.time_limit_seconds = time_limit.total_seconds() if isinstance(time_limit, timedelta) else time_limit
        self._connection.call("RetryJob", request, v1.Job)

    def delete(self) -> None:
        """Deletes a finished job, and frees the space of its output, logs and uploads."""
        self._connection.call("DeleteJob", self._ref, v1.JobRef)

    def _pages(self, method: str, request: v1.ReadOutputRequest | v1.ReadLogsRequest) -> Iterator[v1.ChunkList]:
        for page in self._connection.follow(method, request, v1.ChunkList):
            request.cursor = page.cursor
            yield page
