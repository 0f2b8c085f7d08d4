"""A study as an Optuna journal, in a file that survives a kill in the middle of a write."""

import contextlib
import fcntl
import json
from pathlib import Path
from typing import Any

from optuna.storages.journal import JournalFileBackend, JournalStorage

from tfa_ext._files import output_files

_START = b'{"op_code"'
_KIND = output_files.Kind("study", lambda content: _START.startswith(content[: len(_START)]))


def storage(path: Path) -> JournalStorage:
    output_files.require_replaceable(path, _KIND, "use a new root_dir")
    lock: Any = _Lock(path)
    lock.acquire()
    try:
        content = path.read_bytes()
        if (whole := b"".join(map(_whole_entry, content.split(b"\n")))) != content:
            with path.open("r+b") as file:  # In place, since the lock is on this very file.
                file.write(whole)
                file.truncate()
    finally:
        lock.release()
    return JournalStorage(JournalFileBackend(str(path), lock))


def _whole_entry(line: bytes) -> bytes:
    """A line that was cut short is dropped, but for any entry that was appended to it."""
    for entry in (line, line[max(line.rfind(_START), 0) :]):
        with contextlib.suppress(ValueError):
            json.loads(entry)
            return entry + b"\n"
    return b""


class _Lock:
    """Optuna's own is a file that outlives a process which is killed."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def acquire(self) -> bool:
        self._file = self._path.open("ab")
        fcntl.flock(self._file, fcntl.LOCK_EX)
        return True

    def release(self) -> None:
        self._file.close()
