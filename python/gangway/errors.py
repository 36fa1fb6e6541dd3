"""What can go wrong, in the scheduler's own words where it has answered."""

from gangway.v1 import scheduler_pb2 as v1


class Error(Exception):
    """The scheduler has refused a call."""


class AccessError(Error):
    """There is no access file, or it is unfit, or its token is refused."""


class Unreachable(Error):
    """The scheduler does not answer."""


class InvalidJob(Error, ValueError):
    """The job, or another argument, is not valid."""


class NotFound(Error, LookupError):
    """There is no such job, stage, task or item."""


class JobFailed(Error):
    """The job has failed or was cancelled."""

    def __init__(self, status: v1.Job) -> None:
        super().__init__(status)
        self.status = status

    def __str__(self) -> str:
        if self.status.state == v1.JOB_STATE_CANCELLED:
            return f"job {self.status.id} was cancelled"
        text, task = f"job {self.status.id} failed: {self.status.error}", self.status.failed_task
        for stream, end in [("stdout", task.stdout), ("stderr", task.stderr)]:
            if end:
                text += f"\nits {stream} ended with:" + "".join(f"\n  | {_printable(line)}" for line in end.split("\n"))
        if task.stderr:
            text += f"\nfor its whole log, call logs(stage={task.stage!r}, task={task.task})"
        if task.stdout and task.stdout_is_kept:
            text += "\nfor the stdout of every attempt, call output(live=True, check=False)"
        return text


def _printable(line: str) -> str:
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in line)
