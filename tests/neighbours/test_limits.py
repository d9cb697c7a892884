"""Sessions, limits and lock-outs, which an outage must never reset."""

import threading
from contextlib import contextmanager, suppress

from django.core.cache import cache, caches
from django.http import HttpResponse
from django.test import Client, RequestFactory
from redis.exceptions import RedisError

from tests.support.outages import cut_off, recovers

from .project import mount, project, warnings

SESSIONS = ["django.contrib.sessions.middleware.SessionMiddleware"]


@contextmanager
def outage(relay):
    with cut_off(relay), suppress(RedisError):
        yield
    recovers(caches["default"])


@project("django", MIDDLEWARE=SESSIONS, SESSION_ENGINE="django.contrib.sessions.backends.cache")
def test_a_pause_of_a_second_logs_nobody_out(relay):
    mount(lambda request: HttpResponse(request.session.setdefault("name", request.GET.get("name"))))
    client = Client()
    client.get("/?name=first")
    relay.replies_flow.clear()
    threading.Timer(1, relay.replies_flow.set).start()
    assert client.get("/?name=second").content == b"first"
    assert relay.reply_held.is_set()


@project("django_ratelimit", apps=["django_ratelimit"])
def test_ratelimit_keeps_its_count_through_an_outage(relay):
    from django_ratelimit.core import is_ratelimited

    def limited():
        return is_ratelimited(RequestFactory().get("/"), group="all", key="ip", rate="2/1000d", increment=True)

    assert warnings() == {"django_ratelimit.W001"}
    assert [limited(), limited()] == [False, False]
    with outage(relay):
        limited()
    assert limited()


@project(
    "django_ratelimit",
    apps=["django_ratelimit", "cachalot"],
    options={"IGNORE_EXCEPTIONS": True},
    SILENCED_SYSTEM_CHECKS=["django_ratelimit.W001", "cachalot.W001"],
)
def test_ratelimit_fails_closed_when_exceptions_are_ignored(relay):
    from django_ratelimit.core import is_ratelimited

    assert warnings() == set()
    with cut_off(relay):
        assert is_ratelimited(RequestFactory().get("/"), group="all", key="ip", rate="2/d", increment=True)


@project(
    "axes",
    apps=["axes"],
    AUTHENTICATION_BACKENDS=["axes.backends.AxesStandaloneBackend", "django.contrib.auth.backends.ModelBackend"],
    AXES_HANDLER="axes.handlers.cache.AxesCacheHandler",
    AXES_FAILURE_LIMIT=2,
)
def test_axes_keeps_a_lock_out_through_an_outage(relay):
    from django.contrib.auth import authenticate, get_user_model

    def log_in(password):
        return authenticate(RequestFactory().post("/"), username="user", password=password)

    user = get_user_model().objects.create_user("user", password="right")
    assert [log_in("right"), log_in("wrong"), log_in("wrong")] == [user, None, None]
    with outage(relay):
        log_in("wrong")
    assert log_in("right") is None
    cache.clear()
    assert log_in("right") == user


@project(
    "allauth",
    apps=["allauth", "allauth.account"],
    MIDDLEWARE=["allauth.account.middleware.AccountMiddleware"],
    ACCOUNT_RATE_LIMITS={"login": "2/h/ip"},
)
def test_allauth_keeps_its_limit_through_an_outage(relay):
    from allauth.core import ratelimit

    def allowed():
        return ratelimit.consume(RequestFactory().post("/"), action="login")

    assert [allowed(), allowed()] == [True, True]
    with outage(relay):
        allowed()
    assert not allowed()


@project("rest_framework")
def test_a_failed_set_deletes_no_rest_framework_throttle_history(relay):
    from rest_framework.throttling import SimpleRateThrottle

    class Throttle(SimpleRateThrottle):
        rate = "2/hour"

        def get_cache_key(self, request, view):
            return "visitor"

    throttle = Throttle()
    assert throttle.allow_request(None, None)
    with outage(relay):
        throttle.throttle_success()
    assert cache.drain()
    assert [Throttle().allow_request(None, None) for _ in range(2)] == [True, False]
