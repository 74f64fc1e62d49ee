"""What a site must never forget: its spent budget, its cohort, and what it has released."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from privacy import Refused

VERSION = 1
LOCK_SECONDS = 60.0


@contextmanager
def open_records(path: Path, records: dict[str, bytes] | None = None) -> Iterator[dict[str, bytes]]:
    """The records in a SQLite file, locked against other runs until the block ends.

    Changes are on disk by then, even if the block raised, so reply only after it. They are
    read into `records`, if that is given.
    """
    with suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
    try:
        with closing(sqlite3.connect(path, timeout=LOCK_SECONDS, isolation_level=None)) as database:
            database.execute("PRAGMA synchronous = EXTRA")
            database.execute("BEGIN IMMEDIATE")
            stored = _read(database)
            records = {} if records is None else records
            records.clear()
            records.update(stored)
            try:
                yield records
            finally:
                if records != stored:
                    database.execute("DELETE FROM records")
                    database.executemany("INSERT INTO records VALUES (?, ?)", records.items())
                database.execute("COMMIT")
    except sqlite3.Error as error:
        raise Refused(
            f"the site cannot use its records ({error}). If no other run holds them, restore the "
            f"file; deleting it would forget the budget that has been spent."
        ) from error


def read_records(path: Path) -> dict[str, bytes]:
    """A copy of the records. A site that has none yet gets no file."""
    if not path.exists():
        return {}
    with open_records(path) as records:
        return dict(records)


def _read(database: sqlite3.Connection) -> dict[str, bytes]:
    (version,) = database.execute("PRAGMA user_version").fetchone()
    if version == 0:
        database.execute("CREATE TABLE records (key TEXT PRIMARY KEY, value BLOB NOT NULL)")
        database.execute(f"PRAGMA user_version = {VERSION}")
    elif version != VERSION:
        raise Refused(f"the site's records have version {version}; its release reads {VERSION}")
    return dict(database.execute("SELECT key, value FROM records"))
