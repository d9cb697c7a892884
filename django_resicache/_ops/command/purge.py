"""Remove entries by key, pattern, tag, URL or model, or all pages."""

from argparse import ArgumentParser
from dataclasses import asdict
from typing import Any

from django.core.management import CommandError

from django_resicache._ops.operations import near_urls, purge

from .terminal import CANCELLED, USAGE, Invocation


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("keys", nargs="*", metavar="KEY", help="as the site passes it to the cache")
    parser.add_argument("--key", action="append", default=[])
    parser.add_argument("--pattern", action="append", default=[], help='a glob, such as "report:*"')
    parser.add_argument("--tag", action="append", default=[])
    parser.add_argument("--url", action="append", default=[], help="a path or a URL")
    parser.add_argument("--model", action="append", default=[], metavar="app.Model", help="all that was read from it")
    parser.add_argument("--all-pages", action="store_true", help="every page and fragment")
    parser.add_argument("--tagged", action="store_true", help="every entry that has a tag, as before a rollback")
    parser.add_argument("--key-version", type=int, help="Django's key version, if not the alias's")
    parser.add_argument("--dry-run", action="store_true", help="only show what would go")
    parser.add_argument("--noinput", "--no-input", action="store_false", dest="interactive", help="don't ask first")


def run(
    session: Invocation,
    *,
    keys: list[str],
    key: list[str],
    pattern: list[str],
    tag: list[str],
    url: list[str],
    model: list[str],
    all_pages: bool,
    tagged: bool,
    key_version: int | None,
    dry_run: bool,
    interactive: bool,
    **_: Any,
) -> None:
    keyspace = session.keyspace
    # All are built first, so that a wrong one fails before anything is removed.
    targets = [
        *(purge.by_key(keyspace, given, key_version=key_version) for given in keys + key),
        *(purge.by_pattern(keyspace, given, key_version=key_version) for given in pattern),
        *(purge.by_tag(keyspace, given) for given in tag),
        *(purge.by_url(keyspace, given, may_scan=True) for given in url),
        *(purge.by_model(keyspace, given) for given in model),
    ]
    if all_pages:
        targets.append(purge.all_pages(keyspace))
    if tagged:
        targets.append(purge.by_any_tag(keyspace))
    if not targets:
        raise CommandError("Give a KEY, --pattern, --tag, --url, --model, --all-pages or --tagged.", returncode=USAGE)

    surveys = [purge.survey(keyspace, target, always_count=dry_run) for target in targets]
    if not dry_run:
        if interactive and not session.confirm("Purge " + "; ".join(map(_summary, surveys)) + "?"):
            raise CommandError("Nothing was purged. In a script, pass --noinput.", returncode=CANCELLED)
        for target in targets:
            target.remove()
    if session.as_json:
        session.json({"dry_run": dry_run, "targets": [asdict(survey) for survey in surveys]})
    else:
        for target, survey in zip(targets, surveys, strict=True):
            _show(session, target, survey, dry_run=dry_run)


def _summary(survey: purge.Survey) -> str:
    if survey.entries == 0:
        return f"{survey.target}: nothing is stored"
    count = "all its entries" if survey.entries is None else f"{survey.entries:,} found"
    return f"{survey.target}: {count}"


def _hint(session: Invocation, target: purge.Target, survey: purge.Survey) -> str:
    if survey.near:
        return near_urls.sentence(session.keyspace, survey.near)
    if target.url and target.url.startswith("/"):
        return "A page of Django's own cache_page needs the whole URL."
    return "A page needs --url." if not target.url and "/" in survey.target else ""


def _show(session: Invocation, target: purge.Target, survey: purge.Survey, *, dry_run: bool) -> None:
    if survey.entries == 0:
        session.say(f"Nothing is stored for {survey.target}. {_hint(session, target, survey)}".strip())
    elif dry_run:
        session.say(f"Would purge {_summary(survey)}.")
        for key in survey.sample:
            session.say(f"  {key}")
    else:
        session.say(f"Purged {_summary(survey)}.")
