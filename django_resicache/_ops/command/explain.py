"""Request a page, roll that back, and say whether it would be stored, and what it depends on."""

import re
import sys
from argparse import ArgumentParser
from contextlib import redirect_stdout
from dataclasses import asdict
from typing import Any

from django.conf import settings
from django.core.management import CommandError
from django.http import parse_cookie

from django_resicache._core import parsing
from django_resicache._ops.operations.explain import Explanation, explain
from django_resicache._ops.operations.visits import DEFAULT_TIMEOUT_S, Identity

from .terminal import FOUND_PROBLEMS, Invocation

MOST_DEPENDENCIES_SHOWN = 30

_HEADER = re.compile(r"\s*([\w-]+)\s*[:=]\s*(.*?)\s*")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("url", metavar="URL", help="a URL, or a path on the first of ALLOWED_HOSTS")
    parser.add_argument("--user", metavar="NAME", help="ask as this user, and not as a guest")
    parser.add_argument("--header", action="append", metavar="'NAME: VALUE'", help="send it; may be repeated")
    parser.add_argument("--cookie", action="append", metavar="NAME=VALUE", help="send it; may be repeated")
    add_timeout(parser)


def add_timeout(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--timeout",
        type=parsing.deadline,
        default=DEFAULT_TIMEOUT_S,
        metavar="SECONDS",
        help="stop a view that takes longer (%(default)s)",
    )


def run(
    session: Invocation,
    *,
    url: str,
    user: str | None,
    header: list[str] | None,
    cookie: list[str] | None,
    timeout: float,
    **_: Any,
) -> None:
    with redirect_stdout(sys.stderr):  # What a view prints is no part of the report.
        found = explain(session.keyspace, url, _identity(user, header or [], cookie or [], timeout))
    if session.as_json:
        session.json({"would_be_stored": not found.not_stored} | asdict(found))
    else:
        _show(session, found)
    if found.not_stored:
        raise CommandError("The page would not be stored.", returncode=FOUND_PROBLEMS)


def _identity(user: str | None, given_headers: list[str], given_cookies: list[str], timeout_s: float) -> Identity:
    """No message repeats what was given, which may be a secret."""
    headers: dict[str, str] = {}
    cookies: dict[str, str] = {}
    for given in given_headers:
        if not (header := _HEADER.fullmatch(given)):
            raise ValueError('--header takes a name and a value, as in --header "HX-Request: true".')
        headers[header[1].lower().replace("_", "-")] = header[2]
    if "host" in headers:
        raise ValueError("Give the host in the URL, as in https://shop.example/tea/.")
    for given in [*given_cookies, *filter(None, [headers.pop("cookie", "")])]:
        if not (parsed := parse_cookie(given)) or "" in parsed:
            raise ValueError("--cookie takes a name and a value, as in --cookie theme=dark.")
        cookies |= parsed
    if user is not None and settings.SESSION_COOKIE_NAME in cookies:
        raise ValueError("Give --user or a session's cookie, not both.")
    return Identity(user, headers, cookies, timeout_s)


def _show(session: Invocation, found: Explanation) -> None:
    session.say(f"GET {found.url} answers {found.status}" + (f", from the view {found.view}." if found.view else "."))
    if found.redirects_to:
        session.say(f"It redirects to {found.redirects_to}, which you may want to explain instead.")
    if found.not_stored:
        session.say(f"Not stored: it {found.not_stored.text}. {found.not_stored.remedy}".strip())
        for other in found.other_reasons:
            session.say(f"Also, it {other.text}. {other.remedy}".strip())
    elif found.not_stored_at_first:
        session.say(f"It would be stored, but not the first time, when it {found.not_stored_at_first.text}.")
    else:
        session.say("It would be stored.")
    if found.life:
        session.say(f"It would last {max(1, round(found.life.seconds))} s: it {found.life.text}.")
    session.say(f"Copies stored now: {found.stored_copies}.")
    if found.depends_on:
        rows = [(label,) for label in found.depends_on[:MOST_DEPENDENCIES_SHOWN]]
        if hidden := found.depends_on[MOST_DEPENDENCIES_SHOWN:]:
            rows.append((f"{len(hidden)} more; --json lists them",))
        session.show(session.table(["Depends on"], rows))
    if found.varies_on:
        lines = [(one.item, one.read_at or None) for one in found.varies_on]
        session.show(session.table(["Varies on", "Read at"], lines))
