"""Sends the statements of one compiled write: marked first if that can be done, or else in a transaction.

We stand on both sides of the site's own execute wrappers. Our watcher, which is the outermost, calls `expect`. A
`Sender` is the innermost, so the site's see the statement unchanged. They may send it twice, or in a way of their own,
and send other SQL before and after it.
"""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

from django.db import Error
from django.db.transaction import TransactionManagementError

from django_resicache._database import autocommit, questions
from django_resicache._database.commits import is_pipelined
from django_resicache._database.hooks import Watcher
from django_resicache._database.sql import classify, classify_sent
from django_resicache._database.vendors import vendor_of

from .marking_first import NOT_WRITTEN, Attempt
from .probes import Probe

_SENDER = "resicache_sender"  # In the context that wrappers pass on. It tells our statements from a wrapper's own.
_UNDONE = "This write was undone, because a write of several statements that an execute wrapper made around it failed."


class Sender:
    """An execute wrapper for one call of a compiler."""

    def __init__(self, watcher: Watcher, probe: Probe, attempt: Attempt | None) -> None:
        self._watcher, self._connection = watcher, watcher.connection
        self._probe, self._attempt = probe, attempt
        self._has_sites_wrappers = False
        self._is_expected = False  # The compiler's next statement has been counted, and has yet to reach us.
        self._has_sent = self._has_failed = False  # The latest one counts as failed until it has returned.
        self._has_sent_rewritten = False
        self._has_inner_block = False  # A wrapper has sent SQL in an `atomic` block of its own.
        self.transaction = ExitStack()  # It holds ours, if we have begun one. The caller must end it.
        self._has_begun = False
        self.was_marked_first = False  # Its last statement was, so nothing is left to invalidate.

    def run(self, execute: Callable[[], Any], db_table: str) -> Any:
        """Call the compiler's own method."""
        wrappers = self._connection.execute_wrappers
        wrappers.append(self)
        try:
            with self._watcher.raw_writes.compiling(db_table, before=self.expect):
                result = execute()
        except BaseException:
            self._probe.failed()
            raise
        finally:
            wrappers.remove(self)  # The last one may be one that the site added on connecting.
        if self._has_failed:  # A wrapper has caught the error, and we don't know what it did about it.
            self._count_statement()
        return result

    def keep_write(self) -> None:
        """Once its invalidation is waiting: commit a write that has succeeded, even if a wrapper has raised since."""
        if (self._has_sent or self._has_sent_rewritten) and self._is_in_wrappers_hands():
            self._forgive_wrapper()
            if self._connection.get_rollback():  # Django would roll it back without a word.
                raise TransactionManagementError(_UNDONE)
            self._end()

    def expect(self, context: dict[str, Any]) -> None:
        """The statement has been compiled. What a field's `pre_save` did stays outside our transaction."""
        context[_SENDER] = self
        self._count_statement()
        self._has_sites_wrappers = len(self._connection.execute_wrappers) > 2
        # A wrapper may open a transaction of its own, which must not commit before the rows are marked.
        if self._has_sites_wrappers or not self._attempt:
            self._begin()

    def _count_statement(self) -> None:
        self._is_expected, self.was_marked_first = True, False
        self._probe.statements += 1

    def __call__(self, execute: Callable[..., Any], sql: Any, params: Any, many: bool, context: dict[str, Any]) -> Any:
        if context.get(_SENDER) is not self:
            return self._send_wrappers_own(sql, lambda: execute(sql, params, many, context))

        def send(text: Any, more: tuple[object, ...] = ()) -> Any:
            return execute(text, (*params, *more) if more else params, many, context)

        if not (isinstance(sql, str) and classify(sql).writes_as_orm()):  # A wrapper has rewritten it, or added this.
            result = self._in_transaction(sql, lambda: self._send_wrappers_own(sql, lambda: send(sql)))
            self._has_sent_rewritten = True
            return result
        if not self._is_expected:  # A wrapper is sending it again.
            self._count_statement()
        if self._is_in_wrappers_hands() and len(self._connection.atomic_blocks) == 1:
            self._forgive_wrapper()
        attempt, self._attempt = self._attempt, None
        if not self._has_sent and self._may_end() and (attempt or not self._is_idle()):
            self._end()  # What a wrapper has sent so far must stand, whatever becomes of the write.
        self._is_expected, self._has_sent, self._has_failed = False, True, True
        result = NOT_WRITTEN
        if attempt:
            try:
                result = attempt.send(sql, params, send, context["cursor"])
            finally:
                self.was_marked_first = attempt.is_final
        if result is NOT_WRITTEN:
            result = self._in_transaction(sql, lambda: self._probe.send(send, sql, context["cursor"]))
        self._has_failed = self._has_inner_block = False
        return result

    def _is_in_wrappers_hands(self) -> bool:
        """Whether the site's wrappers are running in our transaction, and take all that has been sent for committed."""
        return self._has_sites_wrappers and self._has_begun and not self._has_failed

    def _send_wrappers_own(self, sql: Any, send: Callable[[], Any]) -> Any:
        """If it fails, the statements before it must stand, and those after it must run."""
        connection = self._connection
        if not self._is_in_wrappers_hands() or classify_sent(sql, connection).savepoint:
            return send()
        if len(connection.atomic_blocks) > 1:
            self._has_inner_block = True
            return send()
        self._forgive_wrapper()
        if not vendor_of(connection).failure_spoils_transaction:
            return send()
        questions.send(connection, "SAVEPOINT resicache_wrapper")
        try:
            return send()
        except Error:
            with suppress(Error):  # The connection is lost.
                questions.send(connection, "ROLLBACK TO SAVEPOINT resicache_wrapper")
            raise

    def _forgive_wrapper(self) -> None:
        """A failed `save()` dooms Django's transaction. Unless it may be half done, nothing is left to undo."""
        if not self._has_inner_block:
            self._connection.set_rollback(False)

    def _in_transaction(self, sql: Any, send: Callable[[], Any]) -> Any:
        if self._begin() and (transaction := self._watcher.tracker.current()):  # The watcher has seen the statement.
            transaction.note_statement(classify_sent(sql, self._connection))
        self._watcher.turn.wait()
        if not (self._may_end() and self._is_idle()):
            return send()
        # As in autocommit, the site's wrappers must meet every error, and then have a connection that they can use.
        try:
            result = send()
            questions.send(self._connection, "SET CONSTRAINTS ALL IMMEDIATE")
        except Error as error:
            self._end(error)
            raise
        return result

    def _begin(self) -> bool:
        """In autocommit, open a transaction, so that the rows are marked (and in their filter) before others see them.

        A pipeline needs none, since it commits nothing until the site syncs it.
        """
        connection, tracker = self._connection, self._watcher.tracker
        if connection.in_atomic_block or tracker.current() or is_pipelined(connection):
            return False
        self.transaction.enter_context(autocommit.own_transaction(connection, tracker))
        self._has_begun = True
        return True

    def _may_end(self) -> bool:
        """Whether the site's wrappers are in our transaction, and no other, and an error would spoil it for them."""
        is_ours = self._has_sites_wrappers and self._has_begun and len(self._connection.atomic_blocks) == 1
        return is_ours and vendor_of(self._connection).failure_spoils_transaction

    def _is_idle(self) -> bool:
        return vendor_of(self._connection).is_idle(self._connection)

    def _end(self, error: Exception | None = None) -> None:
        self._has_begun = False
        self.transaction.__exit__(type(error) if error else None, error, None)
