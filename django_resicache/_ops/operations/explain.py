"""Tells what the cache would do with one page."""

import re
from dataclasses import dataclass, field, replace
from urllib.parse import quote, quote_plus, unquote

from django_resicache import _aliases
from django_resicache._core.load.reasons import Reason

from . import figures, inspection, listing, short_lives, visits
from .entry_tags import Wording
from .figures import Refusal, Variation
from .keyspace import Keyspace
from .short_lives import ShortLife
from .visits import Identity, Visit

NOT_COVERED = Refusal(
    code="not-covered",
    cause="",
    count=1,
    text="is not reached by django-resicache's cache_page or PageCacheMiddleware",
    remedy="Add one, or see whether the URL matches no pattern, or earlier middleware or should_cache turns it away.",
)
SHORTEST_INSIDE_A_WORD = 4  # A shorter value, such as "en", is masked only where it stands alone.
_GUEST = Identity()


@dataclass(frozen=True, slots=True)
class Explanation:
    """Session ids are masked, and so are the values of the cookies and headers that were sent."""

    url: str  # As it was requested.
    status: int
    redirects_to: str | None
    stored_copies: int  # The valid ones that the URL has now, on all hosts.
    view: str | None  # None if no page cache was reached.
    not_stored: Refusal | None  # None if it would be stored.
    other_reasons: list[Refusal] = field(default_factory=list)  # Each would keep it from being stored too.
    not_stored_at_first: Refusal | None = None  # If only a later render would be.
    life: ShortLife | None = None  # If something ends it before its timeout.
    depends_on: list[str] = field(default_factory=list)
    varies_on: list[Variation] = field(default_factory=list)


def explain(keyspace: Keyspace, url: str, identity: Identity = _GUEST) -> Explanation:
    """It follows no redirect. Not for a running server: see `dry_run`.

    Raises:
        ValueError: It is neither a path nor a URL on one of ALLOWED_HOSTS.
    """
    url = visits.absolute(url)
    # This comes first, so that an outage raises and doesn't pass for the page's fault.
    copies = [copy for alias in _aliases.ours() for copy in listing.copies_at(Keyspace(alias), url)]
    visit = visits.Browser(identity).visit(url)
    secrets = _secrets_of(identity)

    def masked(text: str) -> str:
        return keyspace.masked(secrets.sub("*", text) if secrets else text)

    def refusal(reason: Reason) -> Refusal:
        return figures.refusal(reason._replace(cause=masked(reason.cause)))

    found = Explanation(
        url=masked(url),
        status=visit.status,
        redirects_to=masked(visit.location) or None,
        stored_copies=sum(copy.state not in ("invalidated", "undecodable") for copy in copies),
        view=None,
        not_stored=failure_of(visit) or NOT_COVERED,
    )
    if (miss := visit.miss) is None:
        return found
    tags = {masked(inspection.label_of(tag)): "valid" for tag in miss.tags}
    lines = {masked(item): line for item, line in miss.varies_on.items()}
    refusals = [refusal(reason) for reason in visit.reasons]
    return replace(
        found,
        view=miss.name.removeprefix("view "),
        not_stored=refusals[0] if refusals else None,
        other_reasons=refusals[1:],
        not_stored_at_first=refusal(visit.earlier_reason) if visit.earlier_reason and not refusals else None,
        life=short_lives.describe(miss.life, masked) if miss.life and not refusals else None,
        depends_on=[one.label for one in Wording().dependencies(tags)],
        varies_on=sorted(figures.variations(lines), key=lambda one: (not one.read_at, one.item)),
    )


def failure_of(visit: Visit) -> Refusal | None:
    """None unless it ended in a server error, or was stopped."""
    if visit.overdue:
        return Refusal("overdue", "", 1, visit.overdue, "If it is only slow, raise --timeout.")
    if visit.status < 500:
        return None
    return figures.refusal(Reason("failed", visit.error) if visit.error else Reason("status", str(visit.status)))


def _secrets_of(identity: Identity) -> re.Pattern[str] | None:
    """A site may put one in a key, or encode it for a redirect. Of "Bearer abc", it would be the last word."""
    values = [*identity.cookies.values(), *identity.headers.values()]
    words = {word for value in values for word in (value, *re.split(r'[\s,;="]', value)) if word}
    words |= {form for word in words for form in (quote(word), quote(word, safe=""), quote_plus(word), unquote(word))}
    alone = r"(?:(?<![A-Za-z0-9])|(?<=%[0-9A-Fa-f]{{2}})){}(?![A-Za-z0-9])"  # In a URL, "%3D" stands for "=".
    patterns = [
        re.escape(word) if len(word) >= SHORTEST_INSIDE_A_WORD else alone.format(re.escape(word))
        for word in sorted(words, key=len, reverse=True)
    ]
    return re.compile("|".join(patterns)) if patterns else None
