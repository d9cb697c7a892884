"""Answers the ORM's reads from the cache. It sits below the converters, so those run on every hit."""

import functools
import time
from collections.abc import Callable, Sequence
from typing import Any

from django.apps import apps
from django.core.exceptions import EmptyResultSet
from django.db.models.sql import compiler as compilers
from django.db.models.sql.constants import GET_ITERATOR_CHUNK_SIZE, MULTI, SINGLE

from django_resicache import _aliases
from django_resicache._backend import loads
from django_resicache._backend.engine import Engine
from django_resicache._backend.loader import Timed
from django_resicache._backend.requests import LoadRequest, Mirror
from django_resicache._core import patches
from django_resicache._core.events import logger
from django_resicache._core.load.scope import running_scopes
from django_resicache._core.patches import Feature
from django_resicache._database import location
from django_resicache._database.hooks import watcher_of
from django_resicache._database.sql import LONGEST_REMEMBERED_SQL, classify
from django_resicache._dependencies import earlier
from django_resicache._runtime.process import Config
from django_resicache._tracking import temporary
from django_resicache._tracking.reads import compiled, query_tags

from . import eligibility, exemptions, keys, payoff, visibility
from .exemptions import Trust, trust

MOST_ROWS = 2000
MOST_BYTES = 1_000_000
SLOW_QUERY_S = 0.02  # Beside such a query a miss costs little, so it spends no credit.

# A read raises what the database raises, and runs on its caller's connection.
_POLICY = {"early_expiration": None, "stale_if_error": 0}
_WRITE_COMPILERS = (compilers.SQLInsertCompiler, compilers.SQLUpdateCompiler, compilers.SQLDeleteCompiler)

Stored = tuple[Any, ...]  # Holds the result, or nothing if that can't be stored.

_configs: list[Config] = []


def configure(tracking: Sequence[Config]) -> None:
    """At the start, and whenever the settings change."""
    _configs.clear()
    payoff.forget_all()
    for config in tracking:
        if config.options.queries and config.codec.faithful:
            _configs.append(config)
            _install()
        elif config.options.queries:
            logger.warning(
                'CACHES["%s"]: QUERIES caches nothing, since this SERIALIZER would change the types in a row. '
                "Put QUERIES on an alias that uses pickle.",
                config.alias,
            )


@functools.cache
def _install() -> None:
    exemptions.install()
    patches.wrap(Feature.QUERIES, compilers.SQLCompiler, "execute_sql", _answering_from_cache)


def _answering_from_cache(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def execute_sql(
        compiler: Any, result_type: str = MULTI, chunked_fetch: bool = False, chunk_size: int = GET_ITERATOR_CHUNK_SIZE
    ) -> Any:
        execute = functools.partial(original, compiler, result_type, chunked_fetch, chunk_size)
        # Without server-side cursors, only its chunk size gives `iterator()` away.
        if (
            not _configs
            or chunked_fetch
            or chunk_size != GET_ITERATOR_CHUNK_SIZE
            or not _is_plain(compiler, result_type)
        ):
            return execute()
        try:
            read = _Query(compiler, result_type, execute)
        except EmptyResultSet:
            return execute()
        return read.result()

    return execute_sql


def _is_plain(compiler: Any, result_type: str) -> bool:
    query = compiler.query
    if trust.get() is Trust.NOTHING or result_type not in (MULTI, SINGLE) or isinstance(compiler, _WRITE_COMPILERS):
        return False
    if query.select_for_update or query.explain_info or query.model is None:
        return False
    if query.model._meta.apps is not apps:  # A migration's.
        return False
    running = running_scopes()
    return not running or running[-1].tracked  # A load that doesn't follow its tables would inherit the entry's tags.


class _Query:
    """One query. It is compiled only once, since compiling may change it."""

    def __init__(self, compiler: Any, result_type: str, execute: Callable[[], Any]) -> None:
        self._compiler, self._connection = compiler, compiler.connection
        self._result_type, self._execute = result_type, execute
        self._sql, self._params, self._selects = compiled.compile_ahead(compiler)
        self._query_s: float | None = None  # Set once the database has answered.
        self._from_database: Any = None

    def result(self) -> Any:
        if not 0 < len(self._sql) <= LONGEST_REMEMBERED_SQL or (params := keys.spell(self._params)) is None:
            return self._ask_database()
        record, call = payoff.of(self._sql), hash((self._sql, params))
        if record.allows_try(call) and (stored := self._through_cache(params)) is not None:
            if self._query_s is not None:
                if self._query_s < SLOW_QUERY_S:
                    record.note_miss(call)
                return self._from_database
            if stored and (stored[0] or trust.get() is Trust.EVERYTHING):
                record.note_hit(call)
                return stored[0]
            record.note_miss(call)
        return self._ask_database()

    def _through_cache(self, spelled_params: str) -> Stored | None:
        """None if the cache may not answer this read."""
        connection = self._connection
        # As a cursor would. A site may choose its tenant's schema when it connects.
        connection.close_if_health_check_failed()
        connection.ensure_connection()
        watcher, statement = watcher_of(connection), classify(self._sql)
        if not visibility.sees_the_present(watcher) or temporary.is_named_by(statement):
            return None
        if location.is_unknown(location.database_of(connection)):
            return None
        config = next((c for c in _configs if eligibility.is_cacheable(connection, c.options, statement)), None)
        if config is None or visibility.may_see_own_writes(watcher, statement):
            return None
        place = location.place_of(connection)
        key = keys.key_for((place, self._result_type, self._compiler.col_count, self._sql), spelled_params)
        query_tags.outside_load(watcher, statement)  # A hit sends nothing that the connection would see.
        engine = _aliases.engine_of(str(config.alias))
        tally = engine.count_call("query", self._compiler.query.model._meta.label)
        request = LoadRequest([key], lambda: self._load(engine, place), policy=_POLICY, mirror=Mirror(), tally=tally)
        with exemptions.uncached_queries(), earlier.unnoted():  # A key function or a signal's receiver may query too.
            stored: Stored = loads.load(engine, request).value
        return stored

    def _load(self, engine: Engine, place: object) -> Stored | Timed:
        result = self._ask_database()
        if not location.confirm(self._connection) or location.place_of(self._connection) != place:
            return Timed((), timeout_ms=0)
        if self._result_type == MULTI and sum(map(len, result)) > MOST_ROWS:
            return ()
        try:
            return (result,) if len(engine.config.codec.dumps(result)) <= MOST_BYTES else ()
        except Exception:  # Such as psycopg2's memoryview. Nothing else may stand in for it.
            return ()

    def _ask_database(self) -> Any:
        compiled.expect(self._connection, self._selects)
        self._compiler.as_sql = lambda: (self._sql, self._params)
        began_s = time.perf_counter()
        try:
            self._from_database = self._execute()
        finally:
            del self._compiler.as_sql
        self._query_s = time.perf_counter() - began_s
        return self._from_database
