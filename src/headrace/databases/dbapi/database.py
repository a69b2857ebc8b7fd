"""Statements and transactions on any DB-API connection."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from headrace.databases.base import Database
from headrace.errors import HeadraceError
from headrace.sql import Sql


class DbApiDatabase(Database):
    """A subclass opens `connection` in autocommit mode, and names its driver's errors."""

    connection: Any
    driver_errors: tuple[type[Exception], ...]

    @contextmanager
    def cursor(self, sql: str | Sql) -> Iterator[Any]:
        """A cursor on which the statement has run."""
        text, values = self.dialect.render(sql)
        with self.translating(*self.driver_errors):
            cursor = self.connection.cursor()
            try:
                cursor.execute(text, *[values] if values else [])
                yield cursor
            finally:
                with suppress(*self.driver_errors):  # a lost connection has been reported
                    cursor.close()

    def execute(self, sql: str | Sql) -> int:
        with self.cursor(sql) as cursor:
            changed: int = cursor.rowcount
            # An error late in a script shows only when its turn comes.
            while self.next_result(cursor):
                changed = cursor.rowcount
            return changed

    def fetch(self, sql: str | Sql) -> list[tuple[Any, ...]]:
        with self.cursor(sql) as cursor:
            return [tuple(row) for row in cursor.fetchall()] if cursor.description else []

    def next_result(self, cursor: Any) -> bool:
        return bool(cursor.nextset())

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self.begin()
        try:
            yield
        except BaseException:
            with suppress(HeadraceError):  # a lost connection has rolled back already
                self.end(commit=False)
            raise
        self.end(commit=True)

    def begin(self) -> None:
        self.execute("begin")

    def end(self, commit: bool) -> None:
        self.execute("commit" if commit else "rollback")

    def close(self) -> None:
        with suppress(*self.driver_errors):
            self.connection.close()
