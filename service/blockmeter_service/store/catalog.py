"""The SQLite database: its tables, connections and transactions."""

import errno
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from blockmeter_schemas.errors import BlockmeterError
from blockmeter_service.errors import DiskFullError

FORMAT_VERSION = 1
_TABLES = f"""
BEGIN;
CREATE TABLE service (id TEXT);
INSERT INTO service VALUES (hex(randomblob(8)));
CREATE TABLE jobs (
    number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT UNIQUE, idempotency_key TEXT UNIQUE, state TEXT, record BLOB);
CREATE INDEX jobs_by_state ON jobs (state);
CREATE TABLE chunks (job, start, size, offset, length, PRIMARY KEY (job, start)) WITHOUT ROWID;
CREATE TABLE pieces (
    job, start, size, offset, length, exceptions_length, last_line, PRIMARY KEY (job, start)) WITHOUT ROWID;
CREATE INDEX pieces_by_line ON pieces (job, last_line);
CREATE TABLE tags (job, tag, start, PRIMARY KEY (job, tag, start)) WITHOUT ROWID;
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


@contextmanager
def noticing_full_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise DiskFullError from error
        raise
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE):
            raise DiskFullError from error
        raise


class Catalog:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._idle_readers: list[sqlite3.Connection] = []  # pooled: an ended thread would leave its own open
        self._write_lock = threading.Lock()
        try:
            with noticing_full_disk():
                self._writer = self._connect()
                self._writer.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")
                (version,) = self._writer.execute("PRAGMA user_version").fetchone()
                if version == 0:
                    self._writer.executescript(_TABLES)
        except sqlite3.DatabaseError as error:
            raise BlockmeterError(f"Cannot use {path}: {error}.") from None
        if version not in (0, FORMAT_VERSION):
            raise BlockmeterError(f"{path} has format {version}, and this blockmeter reads only {FORMAT_VERSION}.")

    def query(self, statement: str, *parameters: object) -> list[Any]:
        """Never waits for the writer."""
        try:
            reader = self._idle_readers.pop()
        except IndexError:
            reader = self._connect()
            reader.execute("PRAGMA cache_size = -256")  # KiB; there is one for each query at a time
        try:
            return list(reader.execute(statement, parameters))
        finally:
            self._idle_readers.append(reader)

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """Synced to disk when it ends."""
        with self._write_lock, noticing_full_disk(), self._writer:
            self._writer.execute("BEGIN IMMEDIATE")
            yield self._writer

    def close(self) -> None:
        with self._write_lock:
            for connection in (*self._idle_readers, self._writer):
                connection.close()

    def _connect(self) -> sqlite3.Connection:
        return sqlite3.connect(self._path, isolation_level=None, check_same_thread=False)
