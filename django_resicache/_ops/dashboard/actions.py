"""Purging: a form, then a preview, then the purge and its entry in the admin's log.

Only the purge is a POST, and it redirects, so that Back never asks to send a form again.
"""

from collections.abc import Callable

from django import forms
from django.contrib import messages
from django.core.exceptions import BadRequest, ValidationError
from django.http import HttpResponse, HttpResponseRedirect

from django_resicache._ops.operations import model_tags, near_urls, purge

from . import find, names
from .model import VIEW, Dashboard
from .visit import Visit, allows

MOST_PREVIEWED = 20

_TARGETS: dict[str, Callable[[Visit, str], purge.Target]] = {
    "url": lambda visit, url: purge.by_url(visit.keyspace, url),
    "key": lambda visit, key: purge.by_key(visit.keyspace, key, key_version=find.key_version(visit)),
    "tag": lambda visit, tag: purge.by_tag(visit.keyspace, tag),
    "model": lambda visit, model: purge.by_model(visit.keyspace, model),
    "pages": lambda visit, _: purge.all_pages(visit.keyspace),
}


def show(visit: Visit) -> HttpResponse:
    request = visit.request
    given = request.POST if request.method == "POST" else request.GET
    if request.method != "POST" and "kind" not in given:
        return _forms(visit)
    if (kind := given.get("kind", "")) not in _TARGETS:
        raise BadRequest("There is no such action.")
    typed = given.get("subject", "")
    try:
        subject = forms.CharField(max_length=find.LONGEST_QUERY, required=kind != "pages").clean(typed)
        # Finding a key's name asks Redis, and would wait long for a server that is away.
        is_reachable = visit.all_answer if kind == "key" else visit.any_answers
        target = visit.attempt(lambda: _TARGETS[kind](visit, subject)) if is_reachable else None
    except ValidationError as invalid:
        return _forms(visit, {kind: {"subject": typed, "error": invalid.messages[0]}})
    except ValueError as invalid:
        return _forms(visit, {kind: {"subject": typed, "error": visit.keyspace.masked(str(invalid))}})
    if target is None:
        return _forms(visit, {kind: {"subject": typed}}, is_refused=True)
    subject = target.url or subject  # That has no password.
    if "confirm" in request.POST:
        return _purge(visit, target, kind, subject)
    return _preview(visit, target, kind, subject)


def _forms(
    visit: Visit, rejected: dict[str, dict[str, str]] | None = None, *, is_refused: bool = False
) -> HttpResponse:
    return visit.render(
        "actions",
        "Purge the cache",
        rejected=rejected,
        is_refused=is_refused,
        models=model_tags.followed_models() if visit.servers else [],
    )


def _is_known_empty(visit: Visit, target: purge.Target) -> bool:
    return visit.all_answer and bool(visit.attempt(target.is_empty))


def _preview(visit: Visit, target: purge.Target, kind: str, subject: str) -> HttpResponse:
    keyspace, url = visit.keyspace, target.url
    is_empty, may_view = _is_known_empty(visit, target), allows(visit.request, VIEW)
    near = visit.attempt(lambda: near_urls.find(keyspace, url)) if url and is_empty else None
    preview = None
    if visit.all_answer and may_view and not is_empty:
        preview = visit.attempt(lambda: purge.preview(keyspace, target))
    copies, named = (preview.copies, preview.names) if preview else ([], [])
    return visit.render(
        "confirm",
        "Nothing to purge" if is_empty else "Are you sure?",
        kind=kind,
        subject=subject,
        target=keyspace.masked(target.description),
        is_empty=is_empty,
        is_masked=kind == "key" and find.is_masked(subject),
        has_session_id=kind == "key" and keyspace.masked(subject) != subject,
        near=find.suggestions(visit, near or [], lambda one: visit.url("actions", kind="url", subject=one)),
        preview=preview,
        copies=[find.copy(report) for report in copies[:MOST_PREVIEWED]],
        rows=[names.row(visit, one) for one in named[:MOST_PREVIEWED]],
        more=len(copies[MOST_PREVIEWED:]) + len(named[MOST_PREVIEWED:]),
        actions_url=visit.url("actions"),
        lookup_url=url and may_view and visit.url("lookup", q=url),
    )


def _purge(visit: Visit, target: purge.Target, kind: str, subject: str) -> HttpResponse:
    def remove() -> bool:
        target.remove()
        return True

    what = f'{visit.keyspace.masked(target.description)} in the cache "{visit.alias}"'
    was_empty = _is_known_empty(visit, target)
    preview_again = HttpResponseRedirect(visit.url("actions", kind=kind, subject=subject))
    if not visit.attempt(remove):  # Part of it may have happened.
        _log(visit, f"Tried to purge {what}")
        messages.error(visit.request, f"The purge of {what} may be incomplete. Try again. {visit.problems[-1]}")
        return preview_again
    if was_empty:
        _log(visit, f"Found nothing stored for {what}")
        messages.warning(visit.request, f"Nothing was stored for {what}. A load that was under way won't be stored.")
        return preview_again  # It suggests what may have been meant.
    _log(visit, f"Purged {what}")
    messages.success(visit.request, f"Purged {what}.")
    return HttpResponseRedirect(visit.url("actions"))


def _log(visit: Visit, text: str) -> None:
    # Imported here, so that `django_resicache.admin` can be imported on a site that lacks these apps.
    from django.contrib.admin.models import DELETION, LogEntry
    from django.contrib.contenttypes.models import ContentType

    LogEntry.objects.create(
        user_id=visit.request.user.pk,
        content_type=ContentType.objects.get_for_model(Dashboard, for_concrete_model=False),
        object_id=visit.alias,
        object_repr=text[:200],
        action_flag=DELETION,
        change_message=text,
    )
