"""Pages follow constance's Redis backend and Haystack's index, and end before a signed URL of django-storages does."""

import os
import time
from datetime import datetime, timedelta, timezone
from urllib.parse import parse_qsl, urlsplit

from asgiref.sync import async_to_sync
from django.core.cache import cache
from django.http import HttpResponse
from django.template import Context, Template
from django.test import AsyncClient, Client
from django.urls import path

from .project import MIDDLEWARE, project, urlpatterns

PAGE_CACHE = "django_resicache.middleware.PageCacheMiddleware"
SITE = {"options": {"TRACK": "__all__", "JITTER": 0}, "MIDDLEWARE": [*MIDDLEWARE, PAGE_CACHE]}
CONSTANCE = SITE | {
    "apps": ["constance"],
    "CONSTANCE_CONFIG": {"BANNER": ("closed", "")},
    "CONSTANCE_REDIS_CONNECTION_CLASS": f"{__name__}.connection",
    "CONSTANCE_REDIS_ASYNC_CONNECTION_CLASS": f"{__name__}.async_connection",
}


def connection():
    import redis
    from django.conf import settings

    return redis.from_url(settings.CACHES["default"]["LOCATION"])


def async_connection():
    import redis.asyncio
    from django.conf import settings

    return redis.asyncio.from_url(settings.CACHES["default"]["LOCATION"])


def shown(text):
    return HttpResponse(Template("{{ text|safe }}").render(Context({"text": text})))


def serve(url, text):
    urlpatterns.append(path(url, lambda request: shown(text(request))))


def is_hit(response):
    return "; hit" in response["Cache-Status"]


def cached_text(url):
    """The page, which must be the same in five requests, and a hit in the last."""
    responses = [Client().get(url) for _ in range(5)]
    assert is_hit(responses[-1]), responses[-1]["Cache-Status"]
    (text,) = {response.text for response in responses}
    return text


@project("constance", **CONSTANCE)
def test_constance_ends_the_pages_fragments_and_results_that_read_its_redis(relay):
    from constance import config

    from django_resicache.decorators import cached

    serve("banner", lambda request: config.BANNER)
    serve("other", lambda request: "other")
    function = cached(60)(lambda: config.BANNER)
    fragment = Template("{% load resicache %}{% cache 60 banner %}{{ config.BANNER }}{% endcache %}")
    assert cached_text("/other") == "other"
    for banner in ("closed", "sale"):
        assert cached_text("/banner") == function() == fragment.render(Context({"config": config})) == banner
        config.BANNER = "sale"
    assert is_hit(Client().get("/other"))


@project("constance", **CONSTANCE)
def test_constance_is_followed_in_async_code(relay):
    from constance import config

    async def view(request):
        return shown(await config.BANNER)

    async def visit():
        for banner in ("open", "sale"):
            await config.aset("BANNER", banner)
            responses = [await AsyncClient().get("/banner") for _ in range(4)]
            assert {response.text for response in responses} == {banner}
            assert is_hit(responses[-1]), responses[-1]["Cache-Status"]

    urlpatterns.append(path("banner", view))
    async_to_sync(visit)()


def banner_on_request(get_response):
    from constance import config

    def middleware(request):
        request.banner = config.BANNER
        return get_response(request)

    return middleware


@project("constance", **CONSTANCE | {"MIDDLEWARE": [*MIDDLEWARE, f"{__name__}.banner_on_request", PAGE_CACHE]})
def test_constance_is_followed_when_earlier_middleware_read_it(relay):
    from constance import config

    from tests.support.servers import eventually

    serve("banner", lambda request: request.banner)
    for banner in ("open", "sale"):
        config.BANNER = banner
        eventually(lambda: is_hit(Client().get("/banner")))
        assert cached_text("/banner") == banner


@project("constance", CONSTANCE_BACKEND="constance.backends.redisd.CachingRedisBackend", **CONSTANCE)
def test_no_page_keeps_a_value_that_constance_has_cached_since_before_an_update(relay):
    from constance import config
    from constance.backends.redisd import CachingRedisBackend

    serve("banner", lambda request: config.BANNER)
    config.BANNER = "open"
    CachingRedisBackend().set("BANNER", "sale")  # As another process does.
    assert {Client().get("/banner").text for _ in range(4)} == {"open"}
    config._backend._cache.clear()  # As its timeout does.
    assert Client().get("/banner").text == "sale"


def search_site():
    """Gives the index of groups, and its backend."""
    from django.contrib.auth.models import Group
    from haystack import connections, indexes
    from haystack.query import SearchQuerySet

    class Groups(indexes.SearchIndex, indexes.Indexable):
        text = indexes.CharField(document=True, model_attr="name")

        def get_model(self):
            return Group

    connections["default"].get_unified_index().build([index := Groups()])
    serve("search", lambda request: SearchQuerySet().filter(content=request.GET["q"]).count())
    return index, connections["default"].get_backend()


WHOOSH = {"default": {"ENGINE": "haystack.backends.whoosh_backend.WhooshEngine", "STORAGE": "ram"}}


@project("whoosh", apps=["haystack"], HAYSTACK_CONNECTIONS=WHOOSH, **SITE)
def test_each_kind_of_index_update_ends_a_page_that_searched(relay):
    from django.contrib.auth.models import Group

    index, backend = search_site()
    red, blue = (Group.objects.create(name=f"{colour} team") for colour in ("red", "blue"))
    index.update_object(red)
    assert cached_text("/search?q=team") == "1"
    index.update_object(blue)
    assert cached_text("/search?q=team") == "2"
    index.remove_object(red)
    assert cached_text("/search?q=team") == "1"
    backend.clear()
    assert Client().get("/search?q=team").text == "0"


@project("whoosh", apps=["haystack"], HAYSTACK_CONNECTIONS=WHOOSH, **SITE)
def test_a_search_that_may_have_failed_silently_is_not_stored(relay):
    _, backend = search_site()
    backend.silently_fail = False
    assert cached_text("/search?q=team") == "0"
    backend.silently_fail = True
    for _ in range(2):
        status = Client().get("/search?q=club")["Cache-Status"]
        assert "detail=service" in status, status


@project("whoosh", apps=["haystack"], HAYSTACK_CONNECTIONS=WHOOSH, **SITE)
def test_a_search_over_the_network_is_no_service(relay):
    from django.contrib.auth.models import Group

    index, backend = search_site()
    index.update_object(Group.objects.create(name="red team"))
    server, build_models_list = connection(), backend.build_models_list
    backend.build_models_list = lambda: server.ping() and build_models_list()  # Whoosh itself opens no socket.
    assert cached_text("/search?q=team") == "1"


@project("whoosh", apps=["haystack"], HAYSTACK_CONNECTIONS=WHOOSH, **SITE)
def test_haystacks_own_updates_are_committed(relay):
    from django.contrib.auth.models import Group
    from django.core.management import call_command
    from haystack import connection_router, connections
    from haystack.query import SearchQuerySet
    from haystack.signals import RealtimeSignalProcessor

    search_site()
    processor = RealtimeSignalProcessor(connections, connection_router)
    Group.objects.create(name="red team")
    Group.objects.create(name="blue team").delete()
    processor.teardown()
    call_command("rebuild_index", interactive=False, verbosity=0)
    assert cache.get_or_set("found", lambda: SearchQuerySet().filter(content="team").count(), 10_000) == 1
    assert cache.ttl("found") > 9000


@project("whoosh", apps=["haystack"], HAYSTACK_CONNECTIONS=WHOOSH, **SITE)
def test_a_search_is_kept_only_briefly_after_an_update_that_was_not_committed(relay):
    from django.contrib.auth.models import Group
    from haystack.query import SearchQuerySet

    def life_of_search():
        cache.get_or_set("found", lambda: SearchQuerySet().filter(content="team").count(), 10_000)
        return cache.ttl("found")

    index, backend = search_site()
    red = Group.objects.create(name="red team")
    server = connection()
    for late_write in (lambda: backend.update(index, [red], commit=False), lambda: backend.remove("a.b.1", False)):
        server.flushdb()
        backend.update(index, [red])
        assert life_of_search() > 9000
        late_write()
        assert life_of_search() <= 5
        assert max(server.ttl(key) for key in server.scan_iter("*late*")) >= 3000


def s3(relay, **options):
    """Signing asks no server. All the same, the keys are made up and the endpoint is this test's own."""
    os.environ.update(
        AWS_EC2_METADATA_DISABLED="true", AWS_CONFIG_FILE=os.devnull, AWS_SHARED_CREDENTIALS_FILE=os.devnull
    )
    from storages.backends.s3 import S3Storage

    endpoint = f"http://127.0.0.1:{urlsplit(relay.url).port}"
    keys = {"access_key": "made-up", "secret_key": "made-up", "region_name": "us-east-1"}
    return S3Storage(bucket_name="files", endpoint_url=endpoint, **keys, **options)


def life_of_result(make_url):
    """How many seconds a function's result with that URL is kept, of the 10,000 that were asked for."""
    from django_resicache.decorators import cached

    cache.clear()
    cached(10_000)(lambda: make_url())()
    (key,) = cache.keys("*")
    return cache.ttl(key)


@project("storages", **SITE)
def test_a_signed_url_ends_a_result_at_half_of_its_life(relay):
    for version in ("s3", "s3v4"):
        storage = s3(relay, signature_version=version)
        assert 1700 < life_of_result(lambda: storage.url("a.pdf")) <= 1800  # noqa: B023 - it is called at once
        assert 200 < life_of_result(lambda: storage.url("a.pdf", expire=600)) <= 300  # noqa: B023
    assert life_of_result(lambda: s3(relay, querystring_auth=False).url("a.pdf")) > 9000


@project("storages", **SITE)
def test_the_signatures_of_other_clouds_are_read_too(relay):
    from storages.base import BaseStorage

    class Storage(BaseStorage):
        def url(self, name):
            return f"https://files.test/a.pdf?{name}"

    end = datetime.now(timezone.utc) + timedelta(seconds=600)
    for query in ("X-Goog-Expires=600", f"se={end:%Y-%m-%dT%H%%3A%M%%3A%SZ}&sig=x"):
        assert 200 < life_of_result(lambda: Storage().url(query)) <= 300  # noqa: B023 - it is called at once
    assert life_of_result(lambda: Storage().url("se=north&sig=x")) > 9000


@project("storages", **SITE)
def test_a_signed_url_ends_its_page_even_from_a_fragment_that_was_a_hit(relay):
    storage = s3(relay, signature_version="s3", querystring_expire=200)
    fragment = Template("{% load resicache %}{% cache 9000 link %}{{ link|safe }}{% endcache %}")
    serve("file", lambda request: fragment.render(Context({"link": lambda: storage.url("a.pdf")})))
    url = cached_text("/file")
    assert int(dict(parse_qsl(urlsplit(url).query))["Expires"]) > time.time()
    lives = [cache.ttl(key) for key in cache.keys("*") if "page" in key or "fragment" in key or "link" in key]
    assert len(lives) >= 2
    assert max(lives) <= 100


def signing_a_logo(get_response):
    from storages.base import BaseStorage

    class Storage(BaseStorage):
        def url(self, name):
            return f"https://files.test/{name}?X-Amz-Expires=200"

    def middleware(request):
        request.logo = Storage().url("logo.png")
        return get_response(request)

    return middleware


@project("storages", **SITE | {"MIDDLEWARE": [f"{__name__}.signing_a_logo", *SITE["MIDDLEWARE"]]})
def test_a_url_that_earlier_middleware_signed_ends_the_page_too(relay):
    serve("logo", lambda request: request.logo)
    cached_text("/logo")
    (key,) = cache.keys("resicache.page.*")
    assert cache.ttl(key) <= 100
