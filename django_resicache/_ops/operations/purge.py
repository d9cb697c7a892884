"""Removing entries by key, pattern, tag, URL or model, or all pages.

Build a `Target` with one of the `by_` functions, `survey` it to show what would go, and then call its `remove`.
A survey may scan every key. A `preview` never does. Call `remove` even if nothing is stored: it stops a load under way.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from django_resicache._backend.arguments import ExactCalls
from django_resicache._pages.keys import ALL_PAGES, url_tags
from django_resicache._redis.executor import EXACT_WRITE, PRIMARY_READ, Command, checked
from django_resicache._runtime.drivers import run
from django_resicache._store import tags as tag_store
from django_resicache._store.sources import source_of

from . import figures, inspection, labels, listing, model_tags, near_urls, pasted_urls, stats
from .inspection import KeyReport
from .keyspace import Keyspace
from .near_urls import NearUrl

SAMPLE_SIZE = 10

Batches = Iterable[Sequence[bytes]]


@dataclass(frozen=True, slots=True)
class Target:
    """Something to purge. Building one removes nothing, and raises if its tag or URL is not valid."""

    description: str
    entries: Callable[[], Batches]
    remove: Callable[[], None]
    # For a target that only a scan can list: whether any of its tags exists. If none does, no valid entry has one.
    has_tags: Callable[[], bool] | None = None
    url: str | None = None
    key: bytes | None = None
    concerns: Callable[[figures.Named], bool] | None = None  # Whether it may cover entries of that name.

    def is_empty(self) -> bool:
        """Whether nothing is stored for it. A tag outlives its entries, so False is no proof of the opposite."""
        return not (self.has_tags() if self.has_tags else any(self.entries()))


@dataclass(frozen=True, slots=True)
class Preview:
    """What can be told of a target in a bounded time, with session ids masked. The purge may cover more."""

    target: str
    copies: list[KeyReport]  # For a URL, its newest copies. For a key, its entry.
    # For a tag, a model or all pages: the views, functions and so on that have stored such entries since yesterday.
    # Tags that differ only in an id are not told apart. It is empty with STATS off.
    names: list[figures.Named]


@dataclass(frozen=True, slots=True)
class Survey:
    """What a target covers, with session ids masked. `entries` is None if they were not counted."""

    target: str
    entries: int | None
    sample: list[str]
    near: list[NearUrl] = field(default_factory=list)  # For a URL at which nothing is stored.


def preview(keyspace: Keyspace, target: Target) -> Preview:
    copies = listing.copies_at(keyspace, target.url) if target.url else []
    if target.key:
        copies = listing.stored_under(keyspace, target.key)
    names = []
    if target.concerns:
        stats.report_from_request(keyspace)
        names = list(filter(target.concerns, figures.collect(keyspace).names))
    return Preview(keyspace.masked(target.description), copies, names)


def survey(keyspace: Keyspace, target: Target, *, always_count: bool) -> Survey:
    """Count a target's entries. Unless `always_count` is set, those that only their tags tell apart are not counted."""
    description = keyspace.masked(target.description)
    if target.has_tags and not always_count:
        return Survey(description, entries=0 if target.is_empty() else None, sample=[])
    total = 0
    sample: list[str] = []
    for names in target.entries():
        total += len(names)
        sample += [keyspace.masked(inspection.text_of(name)) for name in names[: SAMPLE_SIZE - len(sample)]]
    near = near_urls.find(keyspace, target.url) if target.url and not total else []
    return Survey(description, total, sample, [replace(one, url=keyspace.masked(one.url)) for one in near])


def by_key(keyspace: Keyspace, key: str, *, key_version: int | None = None) -> Target:
    name = keyspace.final_key(key, key_version)
    batches = [[name]]
    return Target(
        f"key {key}",
        entries=lambda: _where(keyspace, batches, lambda report: report.state != "missing"),
        remove=lambda: _delete(keyspace, batches),
        key=name,
    )


def by_pattern(keyspace: Keyspace, pattern: str, *, key_version: int | None = None) -> Target:
    glob = keyspace.engine.names.pattern(pattern, key_version)

    def remove() -> None:
        with keyspace.progress("Purging", None):
            run(ExactCalls(keyspace.engine).delete_pattern(pattern, version=key_version))

    return Target(f"pattern {pattern}", entries=lambda: keyspace.entries(glob), remove=remove)


def by_tag(keyspace: Keyspace, tag: str) -> Target:
    tag_keys = keyspace.engine.tags(tag)
    label = keyspace.masked(labels.of_source(source_of(tag_keys[0])))
    return Target(
        f"tag {tag}",
        entries=lambda: _carrying(keyspace, tag_keys),
        remove=lambda: _invalidate(keyspace, tag_keys),
        has_tags=lambda: _any_exists(keyspace, tag_keys),
        concerns=lambda named: label in named.depends_on,
    )


def by_model(keyspace: Keyspace, name: str) -> Target:
    """All that was read from a model's tables, in every alias that follows them. `name` is "app.Model", in any case."""
    model = model_tags.followed_model(name)
    sources = {labels.of_table(table) for table in model_tags.tables_of(model)}

    def remove() -> None:
        for alias, tag_keys in model_tags.by_alias(model).items():
            _invalidate(Keyspace(alias), tag_keys)

    def carriers() -> Batches:
        return _carrying(keyspace, model_tags.by_alias(model).get(keyspace.alias, ()))

    return Target(
        f"model {model._meta.label}",
        entries=carriers,
        remove=remove,
        has_tags=lambda: any(_any_exists(Keyspace(alias), keys) for alias, keys in model_tags.by_alias(model).items()),
        concerns=lambda named: not sources.isdisjoint(named.depends_on),
    )


def all_pages(keyspace: Keyspace) -> Target:
    """Every page and fragment, even one being rendered. Not those of Django's own `cache_page` and `{% cache %}`."""
    return replace(
        by_tag(keyspace, ALL_PAGES),
        description="all pages and fragments",
        concerns=lambda named: named.kind in ("view", "fragment") and bool(named.hits or named.mean_size),
    )


def by_url(keyspace: Keyspace, pasted: str, *, may_scan: bool = False) -> Target:
    """Only `may_scan` reaches the copies of Django's own `cache_page`."""
    url = pasted_urls.parse(pasted)
    tag_keys = keyspace.engine.tags(url_tags(url))

    def copies() -> Batches:
        if may_scan:
            return keyspace.pages(url)
        return _where(keyspace, [list(keyspace.listed_copies(url))], lambda report: report.state != "missing")

    def remove() -> None:
        _invalidate(keyspace, tag_keys)  # This also stops a render that is under way.
        _delete(keyspace, copies())  # Django's own pages have no tags.

    return Target(f"URL {url} (on all hosts)", entries=copies, remove=remove, url=url)


def by_any_tag(keyspace: Keyspace) -> Target:
    def tagged() -> Batches:
        return _where(keyspace, _all_entries(keyspace), lambda report: bool(report.tags))

    return Target("tagged entries", entries=tagged, remove=lambda: _delete(keyspace, tagged()))


def _any_exists(keyspace: Keyspace, tag_keys: Iterable[bytes]) -> bool:
    commands: list[Command] = [((key,), (b"EXISTS", key)) for key in tag_keys]
    return bool(commands) and any(checked(run(keyspace.runtime.topology.send(commands, PRIMARY_READ))))


def _carrying(keyspace: Keyspace, tag_keys: Iterable[bytes]) -> Batches:
    tags = set(map(inspection.label_of, tag_keys))
    return _where(keyspace, _all_entries(keyspace), lambda report: "valid" in map(report.tags.get, tags))


def _all_entries(keyspace: Keyspace) -> Iterator[list[bytes]]:
    everything = keyspace.engine.everything()
    for names in keyspace.entries(everything.glob):
        yield list(filter(everything.covers, names))


def _where(keyspace: Keyspace, batches: Batches, is_wanted: Callable[[KeyReport], bool]) -> Iterator[list[bytes]]:
    for names in batches:
        reports = run(inspection.describe(keyspace.runtime, names))
        yield [name for name, report in zip(names, reports, strict=True) if is_wanted(report)]


def _delete(keyspace: Keyspace, batches: Batches) -> None:
    for names in batches:
        run(keyspace.engine.exact().delete(names))


def _invalidate(keyspace: Keyspace, tag_keys: list[bytes]) -> None:
    keyspace.runtime.endings.note_write(tag_keys)
    # Not `invalidate_tags`, which would hide an outage from the operator.
    run(tag_store.invalidate(keyspace.runtime.executor, tag_keys, EXACT_WRITE))
