"""The middleware stores a page only if it equals the previous render."""

import secrets
import threading
import uuid

import pytest
from django.contrib.auth.models import Group
from django.core.cache import cache
from django.db import connections
from django.http import HttpResponse
from django.test import Client
from django.utils import translation
from django.views.decorators.gzip import gzip_page

from django_resicache._ops.operations import dry_run
from django_resicache._ops.operations.explain import explain
from django_resicache._ops.operations.keyspace import Keyspace
from django_resicache._pages.inputs.stability import CHANGED
from django_resicache._store import renders
from django_resicache._store.names import RENDERS
from django_resicache.decorators import cache_page, purge_page
from django_resicache.testing import assert_fresh, assert_hit
from tests.support.callers import Loader, raw_client
from tests.support.servers import eventually, free_port
from tests.support.site import MIDDLEWARE, is_hit, status, template_response
from tests.support.site import site_fixture as site_fixture

from .ways import PAGE_CACHE, as_page

pytestmark = pytest.mark.django_db(transaction=True)

UNSTABLE, STORED = "fwd=miss; detail=unstable", "fwd=miss; stored"


@pytest.fixture(autouse=True)
def whole_site(site, settings):
    settings.MIDDLEWARE = [*MIDDLEWARE, PAGE_CACHE]
    site.repeats = False


def statuses(site, count, url="/", **headers):
    return ["hit" if is_hit(one) else status(one) for one in (site.get(url, **headers) for _ in range(count))]


def test_a_page_is_stored_at_its_second_render(site):
    site.serve(as_page, lambda request: "page")
    assert statuses(site, 3) == [UNSTABLE, STORED, "hit"]


def test_cache_page_stores_the_first_render(site):
    site.serve(cache_page(60), lambda request: "page")
    assert statuses(site, 2) == [STORED, "hit"]


def test_no_two_guests_get_one_hidden_uuid(site):
    site.serve(as_page, lambda request: f'<input type="hidden" value="{uuid.uuid4()}">')
    responses = [site.get() for _ in range(4)]
    assert len({response.content for response in responses}) == 4
    assert {status(response) for response in responses} == {UNSTABLE}


def test_no_two_guests_get_one_nonce_of_the_sites_own_middleware(site):
    site.hooks["request"] = lambda request: setattr(request, "nonce", secrets.token_hex())
    site.serve(as_page, lambda request: template_response(request, '<script nonce="{{ request.nonce }}">'))
    assert len({site.text() for _ in range(4)}) == 4


def test_a_random_header_counts_too(site):
    site.serve(as_page, lambda request: HttpResponse("page", headers={"Trace": str(uuid.uuid4())}))
    assert statuses(site, 3) == [UNSTABLE] * 3


def test_holes_and_gzips_padding_do_not_count(site):
    site.serve(as_page, lambda request: template_response(request, "{% csrf_token %}"))
    assert statuses(site, 3) == [UNSTABLE, STORED, "hit"]
    site.serve(lambda view: gzip_page(as_page(view)), lambda request: "page " * 100)
    assert statuses(site, 3, "/packed", Accept_Encoding="gzip") == [UNSTABLE, STORED, "hit"]


def test_a_random_key_that_an_editor_adds_later_is_not_shared(site):
    parts = [lambda: "page"]
    site.serve(as_page, lambda request: [part() for part in parts])
    assert statuses(site, 3)[-1] == "hit"
    parts.append(uuid.uuid4)
    purge_page("/")
    assert len({site.text() for _ in range(3)}) == 3


def test_a_page_that_an_invalidation_left_unchanged_is_stored_at_once(site):
    site.serve(as_page, lambda request: "page")
    statuses(site, 2)
    purge_page("/")
    assert statuses(site, 2) == [STORED, "hit"]


def test_random_numbers_in_sql_are_never_stored_though_the_renders_are_equal(site):
    Group.objects.create(name="only")
    site.serve(as_page, lambda request: Group.objects.order_by("?")[0].name)
    assert statuses(site, 3) == [UNSTABLE] * 3


def test_an_inner_load_may_pick_at_random(site):
    Group.objects.create(name="only")
    site.serve(as_page, lambda request: cache.get_or_set("pick", lambda: Group.objects.order_by("?")[0].name))
    assert "hit" in statuses(site, 4)


def test_variants_that_take_turns_are_each_compared_with_their_own(site):
    site.serve(as_page, lambda request: (request.headers["Team"], translation.get_language()))
    assert [status(site.get(Team=team)) for team in "abab"] == [UNSTABLE, UNSTABLE, STORED, STORED]


def test_a_render_that_fills_a_key_leaves_its_digest(site):
    site.serve(as_page, lambda request: cache.get("menu") or (cache.set("menu", "tea") and "tea"))
    assert statuses(site, 3) == ["fwd=miss; detail=cache-write", STORED, "hit"]


def test_processes_share_the_table(site, make_cache):
    site.serve(as_page, lambda request: "page")
    site.get()
    make_cache("default", FALLBACK_AFTER=11)  # Other options give it another runtime.
    assert statuses(site, 1) == [STORED]


def crowd_of_16(site, body):
    gate = Loader("page", gated=True)
    site.serve(as_page, lambda request: (gate(), body()))
    return site.crowd(gate, *[site.text] * 16)


def test_one_waiter_takes_over_for_the_second_render(site):
    assert len(set(crowd_of_16(site, str))) == 1
    assert len(site.renders) == 2


def test_waiters_share_no_random_key_and_stop_queueing_after_two_renders(site):
    together = threading.Barrier(14)

    def body():
        if len(site.renders) == 2:  # It lasts until all the others wait for it.
            site.waiting.clear()
            eventually(lambda: len(site.waiting) == 14)
        elif len(site.renders) > 2:
            together.wait(15)
        return uuid.uuid4()

    assert len(set(crowd_of_16(site, body))) == 16


def test_tenants_share_one_table_and_not_their_digests(site, make_cache):
    tenant = ["a"]
    backend = make_cache(
        "default", params={"KEY_FUNCTION": lambda key, prefix, version: f"{tenant[0]}:{version}:{key}"}
    )
    site.serve(as_page, lambda request: tenant[0])
    found = []
    for tenant[0] in "abab":
        found += statuses(site, 1)
    assert found == [UNSTABLE, UNSTABLE, STORED, STORED]
    assert len(raw_client(backend, "any").keys(b"*" + RENDERS)) == 1


def test_waiters_share_no_random_key_in_an_outage(site, make_cache):
    make_cache("default", location=f"redis://127.0.0.1:{free_port()}")
    assert len(set(crowd_of_16(site, uuid.uuid4))) == 16


def test_the_table_is_small_on_a_small_server_and_single_visits_leave_no_page_or_lease(site, make_cache, start_server):
    server = start_server()
    backend = make_cache("default", location=server.url)
    redis = raw_client(backend, "any")
    redis.config_set("maxmemory", "8mb")
    site.serve(as_page, lambda request: "page")
    for number in range(20):
        site.get(f"/?fbclid={number}")
    (table,) = redis.keys(b"*" + RENDERS)
    assert redis.strlen(table) <= 8 * 2**20 // renders.SHARE_OF_MEMORY
    assert not backend.keys("resicache.page.*")
    assert not redis.keys("*lease")


def test_verify_reports_and_discards_a_page_that_has_changed_unseen(site):
    text = ["old"]
    site.serve(as_page, lambda request: text[0])
    statuses(site, 2)
    text[0] = "new"
    with pytest.raises(AssertionError, match="line 1 of its body"), assert_fresh():
        site.get()
    assert site.text() == "new"


def test_assert_hit_says_that_two_requests_are_needed(site):
    site.serve(as_page, lambda request: "page")
    with pytest.raises(AssertionError, match=r"first render.*two requests"):
        assert_hit(Client(), "/", warm=False)
    assert_hit(Client(), "/other")


@pytest.mark.filterwarnings("ignore:The EMAIL_BACKEND setting is deprecated")
def test_explain_renders_twice_and_leaves_no_digest(site, monkeypatch):
    monkeypatch.setattr(dry_run, "connections", {"default": connections["default"]})  # The others have no server.
    site.serve(as_page, lambda request: uuid.uuid4() if request.path == "/random" else "page")
    steady, random = (explain(Keyspace("default"), url) for url in ("/steady", "/random"))
    assert (steady.not_stored, steady.not_stored_at_first) == (None, None)
    assert (random.not_stored.code, random.not_stored.cause) == CHANGED
    assert statuses(site, 1, "/steady") == [UNSTABLE]
