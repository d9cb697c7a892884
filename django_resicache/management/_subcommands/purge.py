"""Remove entries by key, pattern, tag or URL."""

from argparse import ArgumentParser
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from django.core.management import CommandError

from django_resicache._operations import inspection
from django_resicache._redis.executor import EXACT_WRITE
from django_resicache._runtime.drivers import run as drive
from django_resicache._store import tags as tag_store
from django_resicache.decorators._pages.keys import url_tags
from django_resicache.management._session import CANCELLED, USAGE, Session

SAMPLE = 10
_PAGE_HINT = " A page needs --url, and one of Django's own cache_page the whole URL."


@dataclass(frozen=True, slots=True)
class _Target:
    description: str
    entries: Callable[[], Iterator[Sequence[bytes]]]
    remove: Callable[[], object]
    is_costly_to_list: bool = False


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("keys", nargs="*", metavar="KEY", help="as the site passes it to the cache")
    parser.add_argument("--key", action="append", default=[])
    parser.add_argument("--pattern", action="append", default=[], help='a glob, such as "report:*"')
    parser.add_argument("--tag", action="append", default=[])
    parser.add_argument("--url", action="append", default=[], help="a path or a URL")
    parser.add_argument("--tagged", action="store_true", help="every entry that has a tag, as before a rollback")
    parser.add_argument("--key-version", type=int, help="Django's key version, if not the alias's")
    parser.add_argument("--dry-run", action="store_true", help="only show what would go")
    parser.add_argument("--noinput", "--no-input", action="store_false", dest="interactive", help="don't ask first")


def run(session: Session, *, dry_run: bool, interactive: bool, **options: Any) -> None:
    targets = list(_targets(session, **options))
    if not targets:
        raise CommandError("Give a KEY, --pattern, --tag, --url or --tagged.", returncode=USAGE)
    results = [_survey(session, target, count=dry_run or not target.is_costly_to_list) for target in targets]
    lines = [
        f"{r['target']}: " + ("all its entries" if r["entries"] is None else f"{r['entries']:,} found") for r in results
    ]
    if not dry_run:
        if interactive and not session.confirm("Purge " + "; ".join(lines) + "?"):
            raise CommandError("Nothing was purged. In a script, pass --noinput.", returncode=CANCELLED)
        for target in targets:
            target.remove()
    if session.as_json:
        session.json({"dry_run": dry_run, "targets": results})
        return
    for line, result in zip(lines, results, strict=True):
        if result["entries"] == 0:
            session.say(f"Nothing is stored for {result['target']}.{_PAGE_HINT * ('/' in result['target'])}")
            continue
        session.say(f"{'Would purge' if dry_run else 'Purged'} {line}.")
        for key in result["sample"] if dry_run else ():
            session.say(f"  {key}")


def _survey(session: Session, target: _Target, *, count: bool) -> dict[str, Any]:
    total, sample = 0, list[str]()
    for names in target.entries() if count else ():
        total += len(names)
        sample += [session.masked(inspection.text_of(name)) for name in names[: SAMPLE - len(sample)]]
    return {"target": session.masked(target.description), "entries": total if count else None, "sample": sample}


def _targets(
    session: Session,
    *,
    keys: list[str],
    key: list[str],
    pattern: list[str],
    tag: list[str],
    url: list[str],
    tagged: bool,
    key_version: int | None,
    **_: Any,
) -> Iterator[_Target]:
    engine, runtime = session.engine, session.runtime

    def having(
        test: Callable[[inspection.Report], object], batches: Iterator[Sequence[bytes]]
    ) -> Iterator[Sequence[bytes]]:
        for names in batches:
            yield [
                name
                for name, report in zip(names, drive(inspection.describe(runtime, names)), strict=True)
                if test(report)
            ]

    def carrying(test: Callable[[inspection.Report], object]) -> Iterator[Sequence[bytes]]:
        everything = engine.everything()
        return having(test, (list(filter(everything.covers, names)) for names in session.entries(everything.glob)))

    def delete(batches: Iterator[Sequence[bytes]]) -> None:
        for names in batches:
            drive(engine.exact().delete(names))

    def drop_tags(names: Any) -> None:  # Not `invalidate_tags`, which would hide an outage from the operator.
        drive(tag_store.invalidate(runtime.executor, engine.tags(names), EXACT_WRITE))

    def by_key(given: str) -> _Target:
        names = [session.final_key(given, key_version)]
        return _Target(
            f"key {given}",
            lambda: having(lambda report: report.state != "missing", iter([names])),
            lambda: delete(iter([names])),
        )

    def by_pattern(given: str) -> _Target:
        glob = engine.names.pattern(given, key_version)

        def remove() -> None:
            with session.progress("Purging"):
                drive(engine.delete_pattern(given, key_version, None, None, None))

        return _Target(f"pattern {given}", lambda: session.entries(glob), remove)

    def by_tag(given: str) -> _Target:
        engine.tags(given)  # A wrong one must fail before any target is removed.
        return _Target(
            f"tag {given}",
            lambda: carrying(lambda report: report.tags.get(given) == "valid"),
            lambda: drop_tags(given),
            True,
        )

    def by_url(given: str) -> _Target:
        names = url_tags(given)

        def remove() -> None:
            drop_tags(names)  # This also stops a render that is under way. Django's own pages have no tags.
            delete(session.pages(given))

        return _Target(f"URL {given} (on all hosts)", lambda: session.pages(given), remove)

    yield from (*map(by_key, keys + key), *map(by_pattern, pattern), *map(by_tag, tag), *map(by_url, url))
    if tagged:
        yield _Target(
            "tagged entries",
            lambda: carrying(lambda report: report.tags),
            lambda: delete(carrying(lambda report: report.tags)),
        )
