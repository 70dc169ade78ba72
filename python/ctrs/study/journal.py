"""SQLite storage of a study's trials. docs/reference/study.md specifies the format.

Every change is one durable transaction. Any process may read, or record a result. A study with
no path uses an in-memory database.
"""

import contextlib
import json
import os
import sqlite3
import weakref
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from ctrs._core.locks import FileLock
from ctrs.study.config import MAX_RUNS, StudyConfig, check_run_count
from ctrs.study.formats import v1, v1_to_v2, v2, v2_to_v3, v3
from ctrs.study.records import Run

_APPLICATION_ID = int.from_bytes(b"CTRS")
_SCHEMAS = {1: v1.SCHEMA, 2: v2.SCHEMA, 3: v3.SCHEMA}
_BUSY_TIMEOUT = 60.0  # Seconds to wait for another process's transaction.
_UPSERT_ROW = (
    f"INSERT INTO runs VALUES ({', '.join('?' * len(v3.Row._fields))}) ON CONFLICT (id) DO UPDATE "
    f"SET {', '.join(f'{name} = excluded.{name}' for name in v3.Row._fields[1:])}"
)


class Journal:
    """The trials of one study, with the list index as id. Not thread-safe."""

    def __init__(self, path: str | None, config: StudyConfig) -> None:
        self.path = path
        self._config = config
        self._runs: list[Run] = []
        self._cached_data_version: int | None = None
        with self._translate_sqlite_errors():
            self._database = sqlite3.connect(
                path or ":memory:",
                timeout=_BUSY_TIMEOUT,
                isolation_level=None,
                check_same_thread=False,
            )
            self._finalizer = weakref.finalize(self, self._database.close)
            # EXTRA also syncs the directory; otherwise a power failure could undo a commit.
            self._database.execute("PRAGMA synchronous = EXTRA")
            self._database.execute("PRAGMA fullfsync = ON")
            if self._is_empty():
                self._create_if_empty()
            if self._read_version() < v3.VERSION:
                self._migrate_to_current_version()
            self.check_config(self._config)
        self.get_runs()

    @property
    def is_open(self) -> bool:
        return self._finalizer.alive

    def get_runs(self) -> list[Run]:
        """Return all trials, including other processes' writes. Callers must not mutate it."""
        if not self.is_open:
            return self._runs
        with self._translate_sqlite_errors():
            # `data_version` changes when another connection commits.
            version = self._query_scalar("PRAGMA data_version")
            if version != self._cached_data_version:
                with self._translate_decode_errors():
                    self._runs = self._config.read_rows(self._read_verified_rows("runs"))
                self._cached_data_version = version
        return self._runs

    @contextlib.contextmanager
    def transaction(self) -> Iterator[list[Run]]:
        """Yield the trials under a write lock. Commit on exit, or roll back on an exception."""
        self.check_open()
        with self._translate_sqlite_errors():
            try:
                self._database.execute("BEGIN IMMEDIATE")
                yield self.get_runs()
                self._database.commit()
            except BaseException:
                self._cached_data_version = None
                self._database.rollback()
                raise

    def append_runs(self, runs: Iterable[Run]) -> None:
        """Add `runs` under the next ids. Call it inside a transaction."""
        new_runs = [replace(run, id=index) for index, run in enumerate(runs, len(self._runs))]
        check_run_count(len(self._runs) + len(new_runs))
        self._write_rows(len(self._runs), [run.to_row() for run in new_runs])
        self._runs += new_runs

    def write_run(self, run: Run) -> None:
        """Replace the record with the id of `run`. Call it inside a transaction."""
        self._write_rows(run.id, [run.to_row()])
        self._runs[run.id] = run

    def check_config(self, config: StudyConfig) -> None:
        """Raise `ValueError` if `config` is incompatible with the stored initial configuration."""
        self.check_open()
        with self._translate_sqlite_errors(), self._translate_decode_errors():
            initial_config = StudyConfig.from_state(
                json.loads(self._read_verified_rows("study")[0][0])
            )
        if conflict := config.find_conflict(initial_config):
            subject = "this is" if self.path is None else f"path {self.path!r} holds"
            raise ValueError(f"{subject} a study with {conflict}")

    def set_config(self, config: StudyConfig) -> None:
        """Decode trials with `config`, whose space may be wider, on subsequent reads."""
        self._config, self._cached_data_version = config, None

    def check_open(self) -> None:
        if not self.is_open:
            raise ValueError("the study is closed")

    def close(self) -> None:
        try:
            self.get_runs()
        finally:
            self._finalizer()

    def _is_empty(self) -> bool:
        return not self._query_scalar("SELECT count(*) FROM sqlite_master")

    def _create_if_empty(self) -> None:
        with self._database:
            self._database.execute("BEGIN IMMEDIATE")
            if self._is_empty():  # Another process may have created the tables first.
                self._execute_statements(v3.SCHEMA)
                self._initialize_tables(self._config.to_state())

    def _initialize_tables(self, setting: v3.Setting) -> None:
        """Write the header, `setting`, and the checksums of the tables."""
        self._database.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
        self._database.execute(f"PRAGMA user_version = {v3.VERSION}")
        self._database.execute("INSERT INTO study VALUES (?)", (json.dumps(setting),))
        checksums = [_compute_checksum(self._read_rows(table)) for table in ("study", "runs")]
        self._database.execute("INSERT INTO checksums VALUES (?, ?)", checksums)

    def _write_rows(self, first_id: int, rows: list[v3.Row]) -> None:
        """Insert or update `rows`, whose ids are consecutive, and update the table's checksum."""
        query, ids = "SELECT * FROM runs WHERE id >= ? AND id < ?", (first_id, first_id + len(rows))
        old_checksum = _compute_checksum(self._database.execute(query, ids))
        self._database.executemany(_UPSERT_ROW, rows)
        # The rows are read back, because SQLite converts values such as True and -0.0.
        change = _compute_checksum(self._database.execute(query, ids)) - old_checksum
        self._database.execute("UPDATE checksums SET runs = runs + ?", (change,))

    def _read_version(self) -> int:
        """Return the format version, after validating the schema and the page structure."""
        with self._hold_snapshot():  # Prevents a migration between the reads.
            if self._query_scalar("PRAGMA application_id") != _APPLICATION_ID:
                raise ValueError(f"path {self.path!r} is a database, but not a study's journal")
            version = self._query_scalar("PRAGMA user_version")
            if version > v3.VERSION:
                raise ValueError(
                    f"path {self.path!r} has the newer format {version}, and this ctrs reads up to "
                    f"{v3.VERSION}: upgrade ctrs"
                )
            if version not in _SCHEMAS or self._read_schema() != set(_SCHEMAS[version]):
                raise self._create_corruption_error("its tables were altered")
            if (report := self._query_scalar("PRAGMA quick_check(1)")) != "ok":
                raise self._create_corruption_error(report)
        return version

    def _migrate_to_current_version(self) -> None:
        """Migrate in one transaction, which rolls back if validation fails."""
        with self._database:
            self._database.execute("BEGIN IMMEDIATE")
            version = self._query_scalar("PRAGMA user_version")
            if version == v3.VERSION:  # Another process has already migrated the journal.
                return
            self._check_no_older_writer(version)
            with self._translate_decode_errors():
                setting = json.loads(self._query_scalar("SELECT setting FROM study"))
                if version == 1:
                    setting = v1_to_v2.migrate_setting(setting)
                    self._migrate_runs_from_v1(setting["costs"])
                self._execute_statements([*v2_to_v3.SCHEMA_CHANGES, "DELETE FROM study"])
                self._initialize_tables(v2_to_v3.migrate_setting(setting))
            self.check_config(self._config)
            self.get_runs()

    def _migrate_runs_from_v1(self, costs: list[float]) -> None:
        rows = [v1_to_v2.migrate_row(v1.Row(*row), costs) for row in self._read_rows("runs")]
        self._execute_statements(["DROP TABLE runs", v2.SCHEMA[-1]])
        self._database.executemany("INSERT INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, ?)", rows)

    def _check_no_older_writer(self, version: int) -> None:
        """Raise if a writer of `version` is running: it could not write to the migrated schema."""
        try:
            if version == 1:
                with contextlib.closing(sqlite3.connect(f"{self.path}-lock", timeout=0)) as lock:
                    lock.execute("PRAGMA journal_mode = OFF")
                    lock.execute("BEGIN EXCLUSIVE")
            else:
                FileLock(str(self.path)).release()
        except sqlite3.OperationalError, BlockingIOError:
            raise RuntimeError(
                f"another process is running the study at {self.path!r} with an older ctrs; "
                "open it after that process exits"
            ) from None

    @contextlib.contextmanager
    def _hold_snapshot(self) -> Iterator[None]:
        """Make the enclosed reads consistent, inside or outside a transaction."""
        self._database.execute("SAVEPOINT snapshot")
        try:
            yield
        finally:
            if self._database.in_transaction:  # An I/O error may have ended the transaction.
                self._database.execute("RELEASE snapshot")

    def _read_verified_rows(self, table: str) -> list[Any]:
        with self._hold_snapshot():
            rows = self._read_rows(table)
            expected_checksum = self._query_scalar(f"SELECT {table} FROM checksums")
        if _compute_checksum(rows) != expected_checksum:
            raise ValueError(f"table {table!r} does not match its checksum")
        return rows

    def _read_rows(self, table: str) -> list[Any]:
        query = f"SELECT * FROM {table} ORDER BY rowid LIMIT {MAX_RUNS}"
        return self._database.execute(query).fetchall()

    def _read_schema(self) -> set[str]:
        """Return the SQL of the journal's tables and their triggers, without the user's objects."""
        rows = self._database.execute(
            "SELECT sql FROM sqlite_master "
            "WHERE type != 'index' AND lower(tbl_name) IN ('study', 'runs', 'checksums')"
        )
        return {statement for (statement,) in rows}

    def _execute_statements(self, statements: list[str]) -> None:
        for statement in statements:
            self._database.execute(statement)

    def _query_scalar(self, query: str) -> Any:
        return self._database.execute(query).fetchall()[0][0]

    def _create_corruption_error(self, cause: object) -> ValueError:
        return ValueError(f"path {self.path!r} is not a valid study journal: {cause}")

    @contextlib.contextmanager
    def _translate_decode_errors(self) -> Iterator[None]:
        try:
            yield
        except (LookupError, OverflowError, RecursionError, TypeError, ValueError) as error:
            raise self._create_corruption_error(error) from None

    @contextlib.contextmanager
    def _translate_sqlite_errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
            # Invalid UTF-8 has no error code, and an unreadable schema has the generic one.
            error_code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR)
            if isinstance(error, sqlite3.OperationalError) and error_code != sqlite3.SQLITE_ERROR:
                raise OSError(f"cannot use the journal at {self.path!r}: {error}") from None
            raise self._create_corruption_error(error) from None


def _compute_checksum(rows: Iterable[Any]) -> int:
    """Return the sum of the rows' CRC-32 values, which a write can update incrementally."""
    return sum(zlib.crc32(json.dumps(row).encode()) for row in rows)


def check_path(path: Any) -> str | None:
    if path is None:
        return None
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path must be a str, a PathLike or None; got {path!r}")
    resolved_path = os.path.realpath(path)
    if os.path.exists(resolved_path) and not os.path.isfile(resolved_path):
        raise ValueError(f"path must be a regular file; got {os.fspath(path)!r}")
    return resolved_path
