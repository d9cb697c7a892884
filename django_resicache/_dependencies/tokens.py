"""Takes the tokens that running loads depend on, and keeps their number bounded.

A page that depends on a whole table keeps a few of that table's row tags too. They end nothing that the table's tag
would not, but they tell a re-check which queries by key it can skip.
"""

import time
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from django_resicache._core.envelope import FOREIGN, Tokens
from django_resicache._core.load.ports import Unavailable
from django_resicache._core.load.reasons import Reason
from django_resicache._core.load.scope import Scope, Witness, alias_prefix, pin, refuse_all
from django_resicache._core.steps import Steps
from django_resicache._delivery.server_check import may_lack_marks
from django_resicache._runtime.process import Runtime, runtime_of
from django_resicache._store import data_tags
from django_resicache._store.names import DATA_TAG, KEY_TAG
from django_resicache._store.tags import Taken, fit_in_one_script

MOST_ROW_TAGS = 200  # Of one table. Past that, a load depends on every write to the table.
MOST_ROW_TAGS_FOR_RECHECKS = 32  # Of a table on whose every write a page depends anyway. Each hit has to read them.
MOST_TOKENS = 2000  # A load that still has more is not stored,
MOST_TOKENS_IN_BULK = 100_000  # nor is one whose entries would have more between them.


def take(
    runtime: Runtime, loads: Sequence[Scope], tags: Mapping[bytes, str], read_at: float | None = None
) -> Steps[None]:
    """Make these loads depend on the tags, which are given as for `tags.take_with_ages`.

    Call it before the read. `read_at` is the earlier moment that the read will see, if it won't see the present.
    """
    prefix = alias_prefix(runtime)
    pin(loads, [prefix + tag for tag in tags])
    yield from take_for_queries(runtime, loads, tags, read_at, ())


def take_for_queries(
    runtime: Runtime,
    loads: Sequence[Scope],
    tags: Mapping[bytes, str],
    read_at: float | None,
    witnesses: Collection[bytes],
) -> Steps[dict[bytes, Taken]]:
    """As `take`, but it pins no tag. It gives what each tag answered, which in an outage is nothing.

    `witnesses` are tables' `any` tags to take in the same exchange, for `postpone`.
    """
    try:
        taken = yield from runtime.store.take_with_ages({**dict.fromkeys(witnesses, ""), **tags})
    except Unavailable as error:
        refuse_all(loads, error.reason)
        return {}
    give(runtime, loads, taken, tags, witnesses, answered=time.monotonic(), read_at=read_at)
    return taken


def give(
    runtime: Runtime,
    loads: Sequence[Scope],
    taken: Mapping[bytes, Taken],
    tags: Collection[bytes],
    witnesses: Collection[bytes],
    *,
    answered: float,
    read_at: float | None = None,
) -> None:
    """The rest of `take`, once Redis has answered."""
    prefix = alias_prefix(runtime)
    if any(DATA_TAG in tag for tag in tags):
        # The read may be one that the loads did not make themselves, as by earlier middleware.
        is_unguarded = may_lack_marks(runtime.topology, min(answered, read_at or answered))
        for scope in loads:
            scope.database.has_queried = True
            scope.database.may_have_missed_mark |= is_unguarded
    for tag in witnesses:
        for scope in loads if taken[tag].token else ():
            scope.database.witnesses.setdefault(prefix + tag, Witness(taken[tag].token))
    for tag in tags:
        token, age_ms = taken[tag]
        stood_at = answered - max(0, age_ms - 1) / 1000
        for scope in loads:
            if not token:
                if _is_being_swept(runtime, tag):
                    scope.refuse(Reason("restart"))  # It comes first, so that no write is blamed.
                scope.refuse_for_tag("marked", tag)
                continue
            scope.depend_on(prefix + tag, token)
            scope.database.stood_at[prefix + tag] = stood_at
            if read_at is not None and stood_at > read_at:
                scope.refuse_for_tag("too-young", tag)


def _is_being_swept(runtime: Runtime, tag: bytes) -> bool:
    server = runtime.topology.primary_of(tag)
    return server is not None and server.check.failing


def depend_on_keys(runtime: Runtime, loads: Sequence[Scope], keys: Sequence[bytes]) -> Steps[None]:
    """Call it before the keys are read, so that a later write to one of them ends these loads' results."""
    if len(keys) > MOST_TOKENS:
        refuse_all(loads, Reason("too-many", "keys"))
    elif keys and (collecting := [scope for scope in loads if scope.has_all_tokens]):
        yield from take(runtime, collecting, {runtime.executor.companion(key, KEY_TAG): "" for key in keys})


def postpone(loads: Sequence[Scope], any_name: bytes, row_tags: Collection[bytes]) -> bool:
    """Leave these tags until the loads end, to spare a round trip for each query. False if one lacks a witness."""
    if not all(any_name in scope.database.witnesses for scope in loads):
        return False
    now = time.monotonic()
    for scope in loads:
        witness = scope.database.witnesses[any_name]
        for tag in row_tags:
            witness.postponed.setdefault(tag, now)
        if len(witness.postponed) > most_row_tags(scope):
            scope.depend_on(any_name, witness.token)  # It is older than all those reads.
            witness.postponed.clear()
    return True


def take_postponed(scope: Scope) -> Steps[None]:
    """After the load. A token will do if it is older than its read, or if its table's witness still stands."""
    by_runtime: dict[Runtime, dict[bytes, Witness]] = defaultdict(dict)
    for name, witness in scope.database.witnesses.copy().items() if scope.has_all_tokens else ():
        serves_recheck = scope.recording is not None and len(witness.postponed) <= MOST_ROW_TAGS_FOR_RECHECKS
        if witness.postponed and (serves_recheck or scope.tokens.get(name) != witness.token):
            runtime, any_tag = _locate(scope, name)
            by_runtime[runtime][any_tag] = witness
    for runtime, witnesses in by_runtime.items():
        if scope.has_all_tokens:
            yield from _take_rows(runtime, scope, witnesses)


def _take_rows(runtime: Runtime, scope: Scope, witnesses: Mapping[bytes, Witness]) -> Steps[None]:
    """The postponed tags of one alias."""
    reads = {tag: read_at for witness in witnesses.values() for tag, read_at in witness.postponed.copy().items()}
    if len(scope.tokens) + len(reads) > _most_tokens(scope):
        scope.refuse(Reason("too-many", "rows"))
        return
    # A witness must not be looked at before the rows' tokens exist. Only one script can do both in one exchange.
    names = [*witnesses, *reads]
    is_one_script = fit_in_one_script(runtime.executor, names)
    along = witnesses if is_one_script else ()
    taken = yield from take_for_queries(runtime, [scope], dict.fromkeys(reads, ""), None, along)
    if not scope.has_all_tokens:
        return
    prefix = alias_prefix(runtime)
    young = {tag for tag, read_at in reads.items() if scope.database.stood_at[prefix + tag] > read_at}
    needed = tuple((tag, one.token) for tag, one in witnesses.items() if not young.isdisjoint(one.postponed))
    if not needed:
        return
    if is_one_script and fit_in_one_script(runtime.executor, names):  # The server may have proved to be a proxy.
        stand = all(taken[tag].token == token for tag, token in needed)
    else:
        stand = yield from _still_stand(runtime, needed)
    if not stand:
        scope.refuse_for_tag("too-young", needed[0][0])


def take_afterwards(runtime: Runtime, loads: Sequence[Scope], tags: Sequence[bytes], read_since: float) -> Steps[None]:
    """As `take`, for the site's own tags, whose data has been read already."""
    yield from take(runtime, loads, dict.fromkeys(tags, ""))
    try:
        quiet_ms = yield from runtime.store.ms_since_invalidation(tags)
    except Unavailable as error:
        refuse_all(loads, error.reason)
        return
    if quiet_ms - 1 <= (time.monotonic() - read_since) * 1000:
        refuse_all(loads, Reason("overtaken", "a tag from add_tags"))


def keep_bounded(loads: Sequence[Scope]) -> Steps[None]:
    for scope in loads:
        most = most_row_tags(scope)
        if scope.has_all_tokens and len(scope.tokens) > scope.database.bounded_at + most:
            for any_tag, row_tags in _row_tags_by_table(scope).items():
                if len(row_tags) > most or any_tag in scope.tokens:
                    yield from _widen(scope, any_tag, row_tags)
            scope.database.bounded_at = len(scope.tokens)
        if len(scope.tokens) > _most_tokens(scope):
            scope.refuse(Reason("too-many", "tags"))
        if not scope.has_all_tokens:
            scope.tokens.clear()


def _most_tokens(scope: Scope) -> int:
    return min(MOST_TOKENS, MOST_TOKENS_IN_BULK // len(scope.keys))


def most_row_tags(scope: Scope) -> int:
    """Each entry of a bulk load records all that the load read."""
    return max(2, MOST_ROW_TAGS // len(scope.keys))


def _row_tags_by_table(scope: Scope) -> dict[bytes, list[bytes]]:
    by_table = defaultdict(list)
    for name in scope.tokens.copy():
        if any_tag := data_tags.any_tag_for(name):
            by_table[any_tag].append(name)
    return by_table


def _widen(scope: Scope, any_tag: bytes, row_tags: Collection[bytes]) -> Steps[None]:
    """Swap a table's row tags for its `any` tag. If they still stand once that is taken, no write is missed."""
    runtime, tag = _locate(scope, any_tag)
    yield from take_for_queries(runtime, [scope], {tag: ""}, None, ())
    prefix = alias_prefix(runtime)
    dropped = tuple((name.removeprefix(prefix), scope.tokens.pop(name, b"")) for name in row_tags)
    for name in row_tags:
        scope.database.stood_at.pop(name, None)
    if not (yield from _still_stand(runtime, dropped)):
        scope.refuse_for_tag("overtaken", any_tag)


def _locate(scope: Scope, name: bytes) -> tuple[Runtime, bytes]:
    """The alias and the tag that one of a scope's names stands for."""
    _, alias, tag = name.split(FOREIGN, 2)
    runtime = scope.owner if alias.decode() == scope.owner.events.alias else runtime_of(alias.decode())
    assert isinstance(runtime, Runtime)
    return runtime, tag


def _still_stand(runtime: Runtime, tokens: Tokens) -> Steps[bool]:
    try:
        return not (yield from runtime.store.cover_tags(tokens, 1))
    except Unavailable:
        return False
