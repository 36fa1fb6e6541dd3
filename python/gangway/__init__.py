"""The Python client of the Gangway cluster scheduler.

import gangway

with gangway.connect() as cluster:
    job = cluster.submit(gangway.Job().stage("hello", "echo hello", tasks=2))
    print(job.read_text())
"""

from gangway.client import Client, connect
from gangway.definition import Job
from gangway.errors import AccessError, Error, InvalidJob, JobFailed, NotFound, Unreachable
from gangway.submitted import Submitted

__all__ = [
    "AccessError",
    "Client",
    "Error",
    "InvalidJob",
    "Job",
    "JobFailed",
    "NotFound",
    "Submitted",
    "Unreachable",
    "connect",
]
