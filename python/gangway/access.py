"""Finds and reads an access file, as the `gangway` command does."""

import fcntl
import json
import os
from dataclasses import dataclass, field
from pathlib import Path

from gangway.errors import AccessError

StrPath = str | os.PathLike[str]


@dataclass(frozen=True)
class Access:
    address: str
    ca: str = field(repr=False)
    token: str = field(repr=False)


def load(path: StrPath | None) -> Access:
    path = path or os.environ.get("GANGWAY_ACCESS") or _of_running_up()
    if not path:
        raise AccessError("no cluster is configured; start one with `gangway up`, or set GANGWAY_ACCESS")
    try:
        fields = json.loads(Path(path).read_bytes())
        return Access(str(fields["address"]), str(fields["ca"]), str(fields["token"]))
    except OSError as error:
        raise AccessError(f"cannot read the access file {path}: {error.strerror}") from None
    except (ValueError, KeyError, TypeError):
        raise AccessError(f"{path} is not an access file: it should be JSON with `address`, `ca` and `token`") from None


def _of_running_up() -> str | None:
    """`gangway up` keeps this file locked while it runs."""
    lock = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "gangway/up.lock"
    try:
        with lock.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return os.fsdecode(lock.read_bytes())
    except FileNotFoundError:
        pass
    return None
