"""Decides whether a page that a write has ended is still right, by running its queries again.

The order matters as it does for a render: every new token is taken before any statement runs. A write that comes later
then leaves the page with a dead token, and its commit is refused.

A write spends a view's credit once, however many pages it changed. Otherwise one new menu item would use it all up, and
the pages rendered after it would have no companion for the next write.

A page is rendered instead if its request is already in a transaction, reaches another database, schema or time zone
than the render did, or reads a replica that may lack the write. `ATOMIC_REQUESTS` begins after the re-check.

Pages that share a query, such as a menu's, share one run of it in each process, unless the connection has an execute
wrapper of the site's.
"""

import functools
import time
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any, cast

from django.db import connections

from django_resicache._core.envelope import Entry, Tokens, version_of
from django_resicache._core.load.credit import Credit
from django_resicache._core.load.ports import Reseal
from django_resicache._core.load.scope import Scope
from django_resicache._core.memo import Memo
from django_resicache._core.steps import Steps
from django_resicache._database import hooks, location, schema
from django_resicache._database.sql import Statement
from django_resicache._dependencies import earlier, tokens
from django_resicache._runtime.drivers import run
from django_resicache._runtime.process import Runtime
from django_resicache._runtime.site_thread import on_site_thread
from django_resicache._store import data_tags
from django_resicache._store.names import DATA_TAG

from . import companion, parameters, statements
from .companion import Check
from .digests import digest_rows
from .recording import Recording

MOST_CREDIT = 30  # In writes that changed the view's pages. One counts once, however many pages it changed.
CREDIT_FOR_A_RECHECK = 3  # A re-check that fails costs far less than the render that one saves.
MOST_REMEMBERED = 1000  # For one view.
MOST_DIGESTS = 20_000

# By statement, parameters, unread columns, place and tokens. While those tokens stand, it would give the same rows.
_digests: Memo[Hashable, str] = Memo(MOST_DIGESTS)


class _Changed(Exception):
    """The page may have changed. Its argument is the tokens whose end is to blame."""


class ViewRechecker:
    """The load protocol's `Rechecker`, for the pages of one view."""

    def __init__(self, marked: Callable[[Any], Any]) -> None:
        self.marked = marked
        self._credit = Credit(MOST_CREDIT, hit_earns=CREDIT_FOR_A_RECHECK)
        self._blamed: Memo[Tokens, bool] = Memo(MOST_REMEMBERED)  # The writes that have spent credit.
        self._changed: Memo[bytes, bool] = Memo(MOST_REMEMBERED)  # Versions. A changed page is rendered twice.
        self._trials: Memo[bytes, bool] = Memo(MOST_REMEMBERED)  # The keys that got a companion with no credit left.

    def new_recording(self) -> Recording | None:
        """For a render. With no credit left, one page is recorded now and then, to find out if that pays again."""
        credit = self._credit
        # A try stays due until a page has been stored, since its first render never is.
        return Recording() if (credit.is_spent and credit.is_try_due) or credit.allows_try() else None

    def companion_for(self, key: bytes, scope: Scope, version: bytes, tokens: Tokens) -> bytes:
        try:
            return self._companion_for(key, scope, version, tokens)
        except Exception as error:  # As with no `SECRET_KEY`. The page is stored all the same.
            scope.owner.events.emit("recheck_failed", key, detail=type(error).__name__)
            return b""

    def _companion_for(self, key: bytes, scope: Scope, version: bytes, tokens: Tokens) -> bytes:
        recording = scope.recording
        made = companion.of_render(recording, scope, tokens) if isinstance(recording, Recording) else None
        if not (made and (body := companion.to_body(made))):
            return b""
        if self._credit.is_spent:
            self._credit.spend()
            self._trials[key] = True
        return companion.seal(key, body, version, tokens)

    def is_worth_trying(self, key: bytes, tail: bytes, ended: Collection[bytes]) -> bool:
        if self._credit.is_spent and key not in self._trials:
            return False
        return all(DATA_TAG in tag for tag in ended) and version_of(tail) not in self._changed

    def recheck(
        self, key: bytes, entry: Entry, stored: bytes, ended: Collection[bytes], scope: Scope
    ) -> Steps[Reseal | None]:
        version = entry.version or b""
        body = companion.verified_body(key, stored, version, entry.tokens)
        # Without a companion, every tag is as good as pinned.
        found = companion.from_body(body) if body else companion.Companion([], [])
        recheck = _Recheck(found, entry.tokens, scope)
        try:
            recheck.note_ended(ended)
            if not (body and (yield from on_site_thread(recheck.finds_the_same))):
                return None
        except _Changed as changed:
            self._changed[version] = True
            self._trials.pop(key, None)
            if changed.args[0] not in self._blamed:
                self._blamed[changed.args[0]] = True
                self._credit.spend()
            return None
        self._credit.earn()
        return functools.partial(companion.seal, key, body)


class _Recheck:
    """One re-check. The scope is given the new tokens."""

    def __init__(self, stored: companion.Companion, old: Tokens, scope: Scope) -> None:
        self._checks, self._old, self._scope = stored.checks, old, scope
        self._unpinned = stored.unpinned
        self._ended: set[int] = set()  # Positions among the old tokens.
        self._runtime = cast(Runtime, scope.owner)
        self._databases = {check.database for check in stored.checks}

    def note_ended(self, tags: Collection[bytes]) -> None:
        """Raises `_Changed` if one of them is pinned."""
        self._ended.update(position for position, (tag, _) in enumerate(self._old) if tag in tags)
        if pinned := self._ended.difference(self._unpinned):
            raise _Changed(tuple(self._old[position] for position in sorted(pinned)))

    def _due(self) -> list[Check]:
        """The statements that have an ended tag."""
        return [check for check in self._checks if not self._ended.isdisjoint(check.tags)]

    def finds_the_same(self) -> bool:
        """False if it can't tell. Call it on the thread that has the request's connections."""
        try:
            with earlier.unnoted():  # A render that follows must not take these for middleware's queries.
                return self._may_ask() and self._take_tokens() and self._compare()
        except _Changed:
            raise
        except Exception as error:  # If it is the database's, the view will meet it for itself.
            # Only the type: a database's message may quote a parameter.
            self._runtime.events.emit("recheck_failed", detail=type(error).__name__)
            for connection in connections.all(initialized_only=True):
                statements.recover(connection)
            raise _Changed(self._old) from None

    def _may_ask(self) -> bool:
        if any(watcher.tracker.has_written() for watcher in hooks.watchers()):
            return False
        places = {}
        for database in self._databases:
            if not statements.is_idle(connections[database]):
                return False
            places[database] = statements.place_of(connections[database])
        return all(places[check.database] == check.place for check in self._checks)

    def _take_tokens(self) -> bool:
        """For the statements that are due, which may show that more are. The commit tests the other, old tokens."""
        new: Mapping[bytes, bytes] = {}
        while names := {self._old[position][0] for check in self._due() for position in check.tags} - new.keys():
            self._take(names)
            if self._scope.reasons:
                return False
            new = self._scope.own_tokens()
            self.note_ended({tag for tag, token in self._old if new.get(tag, token) != token})
        return True

    def _take(self, names: Collection[bytes]) -> None:
        # A bulk tag must list the columns of the row tags that go with it, or writers may leave those standing.
        held = [tag for tag, _ in self._old]
        tags = {tag: ",".join(data_tags.column_ids_among(held, tag)) if tag.endswith(b":bulk") else "" for tag in names}
        may_lag = any(check.may_lag for check in self._checks) or any(
            schema.is_read_only(connections[database]) for database in self._databases
        )
        read_at = time.monotonic() - self._runtime.options.replica_lag if may_lag else None
        run(tokens.take_for_queries(self._runtime, [self._scope], tags, read_at, ()))

    def _compare(self) -> bool:
        new, to_run = self._scope.own_tokens(), []
        for check in self._due():
            blamed = tuple(self._old[position] for position in check.tags if position in self._ended)
            new_tokens = tuple((tag, new[tag]) for tag in (self._old[position][0] for position in check.tags))
            question = check.statement_id, repr((check.params, check.unread)), check.place, new_tokens
            held = None if statements.may_be_rewritten(connections[check.database]) else _digests.get(question)
            if held is None:
                to_run.append((check, question, blamed))
            elif held != check.digest:
                raise _Changed(blamed)
        return self._run(to_run)

    def _run(self, to_run: Sequence[tuple[Check, Hashable, Tokens]]) -> bool:
        known = {check.statement_id: statements.recall(check.statement_id) for check, _, _ in to_run}
        for check, _, _ in to_run:
            statement, connection = known[check.statement_id], connections[check.database]
            if not (statement and statements.is_pure(connection, statement) and location.confirm(connection)):
                return False
        if to_run and not self._may_ask():  # `confirm` may have found the session elsewhere.
            return False
        for check, question, blamed in to_run:
            params = None if check.params is None else parameters.from_json(check.params)
            statement = cast(Statement, known[check.statement_id])
            found = digest_rows(*statements.run(connections[check.database], statement, params), *check.unread)
            if found and not self._scope.database.may_have_missed_mark:
                _digests[question] = found
            if found != check.digest:
                raise _Changed(blamed)
        return True
