"""Sends local files and folders to the scheduler, for the jobs that name them."""

import hashlib
import os
import tarfile
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from gangway.connection import Connection
from gangway.folder import is_emptied, walk
from gangway.v1 import scheduler_pb2 as v1

PART_BYTES = 1 << 20


def upload(connection: Connection, name: str, base: Path) -> v1.Upload:
    path = base / name
    if path.is_dir() and is_emptied(path.resolve(), base.resolve()):
        warnings.warn(f"{name} is sent empty, since all its files are hidden or named by a .gitignore", stacklevel=2)
    with _pack(path.resolve(), base.resolve()) if path.is_dir() else path.open("rb") as file:
        digest = hashlib.sha256()
        for block in _blocks(file):
            digest.update(block)
        sha256 = digest.hexdigest()

        def parts() -> Iterator[v1.UploadPart]:
            yield v1.UploadPart(sha256=sha256)
            yield from (v1.UploadPart(data=block) for block in _blocks(file))

        if not connection.call("FindUpload", v1.UploadRef(sha256=sha256), v1.UploadFound).found:
            connection.call("PutUpload", parts, v1.UploadRef)
    return v1.Upload(path=name, sha256=sha256, folder=path.is_dir())


def _blocks(file: IO[bytes]) -> Iterator[bytes]:
    """With a position of its own, since gRPC may still be reading for a call that broke."""
    offset = 0
    while block := os.pread(file.fileno(), PART_BYTES, offset):
        offset += len(block)
        yield block


def _pack(folder: Path, base: Path) -> IO[bytes]:
    """An unchanged folder gives the same bytes, so it is not sent again."""

    def plain(entry: tarfile.TarInfo) -> tarfile.TarInfo:
        # A file keeps its time, which `make` goes by. A folder's changes with what is left out.
        entry.mtime = 0 if entry.isdir() else int(entry.mtime)
        entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
        return entry

    file = tempfile.TemporaryFile()
    with tarfile.open(fileobj=file, mode="w") as archive:
        for path in walk(folder, base):
            archive.add(path, path.relative_to(folder), recursive=False, filter=plain)
    file.flush()
    return file
