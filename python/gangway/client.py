"""A connection to one cluster. Threads may share it."""

import secrets
from collections.abc import Iterable
from pathlib import Path
from typing import Self

from gangway.access import StrPath, load
from gangway.connection import Connection
from gangway.definition import Job
from gangway.errors import InvalidJob
from gangway.submitted import Submitted
from gangway.uploads import upload
from gangway.v1 import scheduler_pb2 as v1


class Client:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Jobs go on."""
        self._connection.close()

    def submit(self, job: Job, *, workdir: StrPath = ".", key: str | None = None) -> Submitted:
        """Tasks run in `workdir`. Submitting again with the same `key` gives the same job."""
        if not isinstance(job, Job):
            raise TypeError("submit takes a gangway.Job; for a job file, use submit_file")
        request = v1.SubmitJobRequest(definition=job.to_json(), workdir=str(Path(workdir).absolute()))
        return self._submit(request, job.local_paths(), Path(), key)

    def submit_file(self, path: StrPath, *, uploads: Iterable[str] = (), key: str | None = None) -> Submitted:
        """`uploads` lists the local paths in its `artifacts`, as the file has them."""
        folder = Path(path).absolute().parent
        try:
            definition = Path(path).read_bytes().decode()
        except UnicodeDecodeError:
            raise InvalidJob(f"{path}: a job file must be UTF-8 text; save it with that encoding") from None
        request = v1.SubmitJobRequest(definition=definition, source=str(path), workdir=str(folder))
        return self._submit(request, uploads, folder, key)

    def job(self, id: str | int) -> Submitted:
        return Submitted(self._connection, str(id))

    def jobs(self, *, active: bool = False) -> list[v1.Job]:
        pages = self._connection.follow("ListJobs", v1.ListJobsRequest(active=active), v1.JobList)
        # A listing that broke off begins again.
        return list({job.id: job for page in pages for job in page.jobs}.values())

    def executors(self) -> list[v1.Executor]:
        return list(self._connection.call("ListExecutors", v1.ListExecutorsRequest(), v1.ExecutorList).executors)

    def _submit(self, request: v1.SubmitJobRequest, paths: Iterable[str], base: Path, key: str | None) -> Submitted:
        request.uploads.extend(upload(self._connection, path, base) for path in sorted(paths))
        # With a key, sending it again cannot make two jobs.
        request.key = key or secrets.token_hex(16)
        return self.job(self._connection.call("SubmitJob", request, v1.Job).id)


def connect(access: StrPath | None = None) -> Client:
    """Uses the given access file, or else `$GANGWAY_ACCESS`, or else this user's running `gangway up`."""
    return Client(Connection(load(access)))
