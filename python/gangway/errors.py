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
        cancelled = self.status.state == v1.JOB_STATE_CANCELLED
        return f"job {self.status.id} " + ("was cancelled" if cancelled else f"failed: {self.status.error}")
