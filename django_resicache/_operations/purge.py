"""Removing entries by key, pattern, tag or URL.

Build a `Target` with one of the `by_` functions, `survey` it to show what would go, and then call its `remove`.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from django_resicache._backend.arguments import ExactCalls
from django_resicache._operations import inspection
from django_resicache._operations.inspection import Report
from django_resicache._operations.keyspace import Keyspace
from django_resicache._redis.executor import EXACT_WRITE
from django_resicache._runtime.drivers import run
from django_resicache._store import tags as tag_store
from django_resicache.decorators._pages.keys import url_tags

SAMPLE_SIZE = 10

Batches = Iterable[Sequence[bytes]]


@dataclass(frozen=True, slots=True)
class Target:
    """Something to purge. Building one removes nothing, and raises if its tag or URL is not valid."""

    description: str
    entries: Callable[[], Batches]
    remove: Callable[[], None]
    is_costly_to_list: bool = False


@dataclass(frozen=True, slots=True)
class Survey:
    """What a target covers, with session ids masked. `entries` is None if they were not counted."""

    target: str
    entries: int | None
    sample: list[str]


def survey(keyspace: Keyspace, target: Target, *, always_count: bool) -> Survey:
    """Count a target's entries. Unless `always_count` is set, a target that is costly to list is not counted."""
    description = keyspace.masked(target.description)
    if target.is_costly_to_list and not always_count:
        return Survey(description, entries=None, sample=[])
    total = 0
    sample: list[str] = []
    for names in target.entries():
        total += len(names)
        sample += [keyspace.masked(inspection.text_of(name)) for name in names[: SAMPLE_SIZE - len(sample)]]
    return Survey(description, entries=total, sample=sample)


def by_key(keyspace: Keyspace, key: str, *, key_version: int | None = None) -> Target:
    batches = [[keyspace.final_key(key, key_version)]]
    return Target(
        f"key {key}",
        entries=lambda: _where(keyspace, batches, lambda report: report.state != "missing"),
        remove=lambda: _delete(keyspace, batches),
    )


def by_pattern(keyspace: Keyspace, pattern: str, *, key_version: int | None = None) -> Target:
    glob = keyspace.engine.names.pattern(pattern, key_version)

    def remove() -> None:
        with keyspace.progress("Purging", None):
            run(ExactCalls(keyspace.engine).delete_pattern(pattern, version=key_version))

    return Target(f"pattern {pattern}", entries=lambda: keyspace.entries(glob), remove=remove)


def by_tag(keyspace: Keyspace, tag: str) -> Target:
    tag_keys = keyspace.engine.tags(tag)
    return Target(
        f"tag {tag}",
        entries=lambda: _where(keyspace, _all_entries(keyspace), lambda report: report.tags.get(tag) == "valid"),
        remove=lambda: _invalidate(keyspace, tag_keys),
        is_costly_to_list=True,
    )


def by_url(keyspace: Keyspace, url: str) -> Target:
    tag_keys = keyspace.engine.tags(url_tags(url))

    def remove() -> None:
        _invalidate(keyspace, tag_keys)  # This also stops a render that is under way.
        _delete(keyspace, keyspace.pages(url))  # Django's own pages have no tags.

    return Target(f"URL {url} (on all hosts)", entries=lambda: keyspace.pages(url), remove=remove)


def by_any_tag(keyspace: Keyspace) -> Target:
    def entries() -> Batches:
        return _where(keyspace, _all_entries(keyspace), lambda report: bool(report.tags))

    return Target("tagged entries", entries=entries, remove=lambda: _delete(keyspace, entries()))


def _all_entries(keyspace: Keyspace) -> Iterator[list[bytes]]:
    everything = keyspace.engine.everything()
    for names in keyspace.entries(everything.glob):
        yield list(filter(everything.covers, names))


def _where(keyspace: Keyspace, batches: Batches, is_wanted: Callable[[Report], bool]) -> Iterator[list[bytes]]:
    for names in batches:
        reports = run(inspection.describe(keyspace.runtime, names))
        yield [name for name, report in zip(names, reports, strict=True) if is_wanted(report)]


def _delete(keyspace: Keyspace, batches: Batches) -> None:
    for names in batches:
        run(keyspace.engine.exact().delete(names))


def _invalidate(keyspace: Keyspace, tag_keys: list[bytes]) -> None:
    # Not `invalidate_tags`, which would hide an outage from the operator.
    run(tag_store.invalidate(keyspace.runtime.executor, tag_keys, EXACT_WRITE))
