"""Previews, purges and the admin's log."""

import pytest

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
        ("url", "shelf", "must be absolute"),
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
