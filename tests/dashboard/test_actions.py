"""Previews, purges and the admin's log."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connections
from django.http import HttpResponse
from django.urls import path

from django_resicache.decorators import cache_page
from tests.support.site import is_hit

from .conftest import ROOT, text
from .test_pages import SESSION_ID

ACTIONS = ROOT + "actions/"


@pytest.mark.parametrize(
    ("kind", "subject", "described", "covered"),
    [
        ("url", "/shelf/", "URL /shelf/ (on all hosts)", "http://testserver/shelf/"),
        ("tag", "shelves", "tag shelves", "conftest.shelf"),
        ("model", "shop.Product", "model shop.Product", "conftest.shelf"),
        ("pages", "", "all pages and fragments", "conftest.shelf"),
    ],
)
def test_a_purge_is_previewed_confirmed_and_logged(backend, client, editor, log, kind, subject, described, covered):
    client.get("/shelf/")
    backend.set("other", 1)
    form = {"kind": kind, "subject": subject}
    assert covered in text(editor.post(ACTIONS, form))
    assert (is_hit(client.get("/shelf/")), log.count()) == (True, 0)

    assert f"Purged {described}" in text(editor.post(ACTIONS, form | {"confirm": "1"}, follow=True))
    assert (is_hit(client.get("/shelf/")), backend.get("other")) == (False, 1)
    entry = log.get()
    assert (entry.user.username, entry.change_message) == ("user0", f'Purged {described} in the cache "default"')
    assert f"Purged {described}" in editor.get("/admin/").text


@pytest.mark.parametrize(
    ("kind", "subject", "answer"),
    [
        ("url", "ftp://shelf", "starts with"),
        ("url", " ", "is required"),
        ("tag", "a\0", "Null characters"),
        ("tag", "x" * 1001, "1000 characters"),
        ("model", "shop.Produce", "There is no model"),
        ("model", "auth.Group", "No cache follows"),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_bad_input_is_explained_and_purges_nothing(backend, editor, log, kind, subject, answer):
    assert answer in text(editor.post(ACTIONS, {"kind": kind, "subject": subject, "confirm": "1"}))
    assert not log.exists()


def test_an_unknown_action_is_a_bad_request(backend, editor):
    assert editor.post(ACTIONS, {"kind": "everything", "confirm": "1"}).status_code == 400


def test_the_log_masks_session_ids_and_takes_a_long_url(backend, editor, log):
    editor.post(ACTIONS, {"kind": "url", "subject": f"/?s={SESSION_ID}&{'x' * 500}", "confirm": "1"})
    entry = log.get()
    assert SESSION_ID not in entry.object_repr + entry.change_message
    assert len(entry.object_repr) == 200


def test_a_purge_is_for_the_chosen_alias(backend, make_cache, editor):
    reports = make_cache("reports", params={"KEY_PREFIX": "reports"})
    default = make_cache("default")
    for cache in (default, reports):
        cache.set("key", 1, tags="a")
    response = editor.post(ACTIONS + "?cache=reports", {"kind": "tag", "subject": "a", "confirm": "1"})
    assert (default.get("key"), reports.get("key"), response.url) == (1, None, ACTIONS + "?cache=reports")


def test_a_purge_that_redis_refuses_is_not_called_done(make_cache, start_server, editor, log):
    server = start_server()
    make_cache("default", location=server.url).get("key")
    server.client.execute_command("ACL", "SETUSER", "default", "-@write", "-@scripting")
    assert "may be incomplete" in text(editor.post(ACTIONS, {"kind": "pages", "confirm": "1"}, follow=True))
    assert log.get().change_message.startswith("Tried to purge")


def purged(client, kind, subject):
    return text(client.post(ACTIONS, {"kind": kind, "subject": subject, "confirm": "1"}, follow=True))


@pytest.mark.topologies("single", "cluster")
@pytest.mark.parametrize(
    ("kind", "subject"),
    [("url", "/shelf/"), ("key", "k"), ("tag", "shelves"), ("model", "shop.Product"), ("pages", "")],
)
def test_a_purge_that_finds_nothing_is_not_called_purged(backend, editor, log, kind, subject):
    assert "Nothing is stored for" in text(editor.get(ACTIONS, {"kind": kind, "subject": subject}))
    page = purged(editor, kind, subject)
    assert "Nothing was stored for" in page
    assert "Purged" not in page
    assert log.get().change_message.startswith("Found nothing stored for")


def test_a_url_without_its_slash_leads_to_the_stored_one(backend, client, editor):
    client.get("/shelf/")
    response = editor.post(ACTIONS, {"kind": "url", "subject": "/shelf", "confirm": "1"}, follow=True)
    assert "Did you mean /shelf/? That one is stored." in text(response)
    assert is_hit(client.get("/shelf/"))
    assert "This purges URL /shelf/" in text(editor.get(response.context["near"][0]["href"]))


def test_a_purge_that_finds_nothing_still_wins_against_a_render_under_way(backend, urls, client, editor):
    answers = []

    def slow(request):
        if not answers:  # From another thread, as another request would.
            answers.append(pool.submit(purged, editor, "url", "/slow/").result())
        return HttpResponse()

    urls.append(path("slow/", cache_page(600)(slow)))
    with ThreadPoolExecutor(1) as pool:
        client.get("/slow/")
        pool.submit(connections.close_all)
    assert "Nothing was stored" in answers[0]
    assert [is_hit(client.get("/slow/")) for _ in range(2)] == [False, True]


def test_a_key_that_is_looked_up_is_previewed_purged_and_logged_with_its_session_id_masked(backend, editor, log):
    key = f"django.contrib.sessions.cache{SESSION_ID}"
    masked = f"django.contrib.sessions.cache{SESSION_ID[:6]}*"
    backend.set_many({key: "a secret value", "other": 1})
    assert "Purge this key" in editor.get(ROOT + "lookup/", {"q": key}).text
    preview = text(editor.get(ACTIONS, {"kind": "key", "subject": key}))
    assert "its user is logged out" in preview
    assert "give the whole id" in purged(editor, "key", masked)
    assert backend.has_key(key)

    page = purged(editor, "key", key)
    assert f"Purged key {masked}" in page
    assert backend.get_many([key, "other"]) == {"other": 1}
    logged = repr(list(log.values()))
    assert f"Purged key {masked}" in logged
    assert SESSION_ID not in preview + page + logged
    assert "secret" not in preview


def test_another_tenants_key_is_not_purged_by_its_name_in_redis(make_cache, editor):
    tenant = ["north"]
    params = {"KEY_FUNCTION": lambda key, prefix, version: f"{tenant[0]}:{version}:{key}"}
    cache = make_cache("default", params=params, CLEAR_PATTERN="*")
    cache.set("plans", 1)
    tenant[0] = "south"
    assert "Nothing was stored" in purged(editor, "key", "north:1:plans")
    tenant[0] = "north"
    assert cache.get("plans") == 1


@pytest.mark.parametrize("kind", ["url", "key", "tag"])
def test_a_purge_refused_in_an_outage_keeps_what_was_typed(make_cache, start_server, editor, kind):
    server = start_server()
    make_cache("default", location=server.url).get("key")
    server.kill()
    response = editor.post(ACTIONS, {"kind": kind, "subject": "/typed/", "confirm": "1"})
    assert "Nothing was purged" in text(response)
    assert f'id="rc-{kind}" name="subject" value="/typed/"' in response.text
