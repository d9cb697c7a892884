"""What the package assumes of other libraries' private names. Each test's docstring gives its names, and our reason.

These tests run the libraries alone, so a failure after an upgrade points at what has changed.
"""

import ast
import asyncio
import inspect
import re
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from itertools import chain
from types import SimpleNamespace

import django
import pytest
import redis
import redis.asyncio
from asgiref.local import Local
from asgiref.sync import (
    AsyncToSync,
    SyncToAsync,
    ThreadSensitiveContext,
    _restore_context,
    async_to_sync,
    sync_to_async,
)
from celery import Celery, _state, current_app
from celery.app.defaults import DEFAULT_ACCEPT_CONTENT
from django.conf import settings
from django.contrib.auth.middleware import AuthenticationMiddleware
from django.contrib.auth.models import Group, Permission
from django.contrib.messages.storage.session import SessionStorage
from django.contrib.sessions.backends.signed_cookies import SessionStore
from django.core.handlers.asgi import ASGIHandler
from django.core.handlers.base import BaseHandler
from django.core.handlers.wsgi import WSGIHandler
from django.db import connection, connections, models, transaction
from django.db.models.query import ModelIterable
from django.db.models.sql import compiler
from django.dispatch import Signal
from django.http import FileResponse, HttpResponse, StreamingHttpResponse
from django.middleware.csrf import get_token
from django.template import engines
from django.template.response import TemplateResponse
from django.test import SimpleTestCase, override_settings
from django.utils import timezone
from django.utils.functional import SimpleLazyObject, empty
from django.utils.module_loading import import_string
from django.utils.translation import trans_real
from django_redis.cache import RedisCache
from django_redis.pool import get_connection_factory
from kombu.serialization import registry

from django_resicache._pages.http import attributes
from tests import ROOT

# Of Python's named tuples, two that Django documents, and those that are no attribute: prefixes and suffixes.
NOT_PRIVATE = {"_asdict", "_replace", "_fields", "_make", "_abc_", "_default_manager", "_base_manager"}
SUFFIXES = {"_s", "_ms", "_total"}
# The names that have no test in this file, by the folder whose tests use them.
ELSEWHERE = {
    "tests/pages": [
        "To see a read of the clock, we patch `NowNode.render`, `TimestampSigner.timestamp` and the clock's functions.",
        "`format_string`, `asvar` and `dateformat.re_formatchars` show how long the text of a `now` tag holds.",
        "`_get_secret`, `on_commit` and `run_and_clear_commit_hooks` tell Django's own work from the site's.",
    ],
    "tests/neighbours": [
        "Holes in Wagtail's and crispy forms' tags need the names of their functions and nodes, and `_resolve_lookup`.",
        "The `func` of the user bar's node makes it a hole, and a rendition's `_from_cache` skips its write-back.",
        "`old_record` and `kwargs` in a running `Page.save` show that Wagtail's root paths are unchanged.",
        "Watched columns need the names `get_specific` and `is_leaf`, and a compiler's `klass_info` and `select`.",
        "A `StreamValue`'s `_raw_data` and `_bound_blocks` give its blocks with no query, and with any changes.",
        "We patch aiohttp's `ClientSession._request`, to see a call to a service.",
        "We patch cachalot's `LOCAL_STORAGE`, so that it answers none of a load's queries.",
        "We patch django-multitenant's `utils._context` and django-scopes' `state.state`, to see the tenant read.",
    ],
    "untested": ["django-tenants' `_get_cursor_search_paths` gives a tenant's schemas before a query has set them."],
}


def reasons():
    """The docstring of each test of a library, by the test's name."""
    about_the_list = {"test_every_private_name_is_listed", "test_every_test_names_what_it_guards"}
    tests = {name for name in globals() if name.startswith("test_")} - about_the_list
    return {name: globals()[name].__doc__ or "" for name in tests}


def documented():
    text = " ".join([*reasons().values(), *chain(*ELSEWHERE.values())])
    return set(re.findall(r"\w+", " ".join(re.findall(r"`(.*?)`", text))))


def foreign_private_names():
    """Those that the package uses and never defines. One that it also gives to something of its own is missed."""
    used, defined = set(), set()
    for file in ROOT.glob("django_resicache/**/*.py"):
        defined.update(file.relative_to(ROOT).with_suffix("").parts)
        for node in ast.walk(ast.parse(file.read_text())):
            match node:
                case (
                    ast.FunctionDef(name=name)
                    | ast.AsyncFunctionDef(name=name)
                    | ast.ClassDef(name=name)
                    | ast.Name(id=name, ctx=ast.Store())
                    | ast.Attribute(value=ast.Name(id="self"), attr=name, ctx=ast.Store())
                ):
                    defined.add(name)
                case ast.Attribute(attr=name) | ast.Constant(value=str(name)) | ast.alias(name=name):
                    used.add(name)
                case ast.ImportFrom(module=str(module)):
                    used.update(module.split("."))
    return {name for name in used - defined if re.fullmatch(r"_(?!resicache)[A-Za-z]\w*", name)}


def test_every_private_name_is_listed():
    found = foreign_private_names()
    assert "_csp_nonce" in found
    assert not found - NOT_PRIVATE - SUFFIXES - documented() - attributes._DJANGOS_OWN


def test_every_test_names_what_it_guards():
    assert not [name for name, reason in reasons().items() if "`" not in reason]


def spy(monkeypatch, owner, name, calls):
    original = getattr(owner, name)

    def noted(*args, **kwargs):
        calls.append(name)
        return original(*args, **kwargs)

    monkeypatch.setattr(owner, name, noted)


# Django: requests and responses.


@pytest.fixture
def visit(rf):
    request = rf.get("/")
    request.session = SessionStore()
    return request


def test_user_traces(visit):
    """A request's `_cached_user` and `_acached_user` show whether a view read the user."""

    async def read_user():
        return await visit.auser()

    AuthenticationMiddleware(HttpResponse).process_request(visit)
    assert not vars(visit).keys() & {"_cached_user", "_acached_user"}
    assert visit.user.is_anonymous
    assert visit._cached_user.is_anonymous
    assert async_to_sync(read_user)() is visit._acached_user


def test_session_traces(visit):
    """A session's `accessed` shows whether a view read it."""
    assert (visit.session.accessed, visit.session.modified) == (False, False)
    visit.session.get("cart")
    assert (visit.session.accessed, visit.session.modified) == (True, False)


def test_ways_into_a_session():
    """We patch `SessionBase`'s readers, to see which values were read.

    They include `_session`, `_get_session`, `_aget_session` and `_session_key`.
    """
    members = vars(import_string("django.contrib.sessions.backends.base.SessionBase"))
    assert members["_session"].fget.__name__ == "_get_session"
    assert all(isinstance(members[name], property) for name in ("session_key", "_session_key"))
    readers = {name for name, member in members.items() if "_session_cache" in names_in(member)}
    assert readers == {"_get_session", "_aget_session", "clear", "is_empty", "cycle_key", "acycle_key"}


def names_in(member):
    return inspect.unwrap(member).__code__.co_names if inspect.isfunction(member) else ()


def test_request_parts(rf):
    """We patch both request classes' constructors, `COOKIES` and `headers`, to see what is read of a request.

    That also uses the headers' `_store`, and `sys._getframe` to find the module that reads.
    """
    header = {"HTTP_COOKIE": "a=1"}
    assert type(rf.get("/")).COOKIES.func(SimpleNamespace(META=header, environ=header)) == {"a": "1"}
    assert vars(django.http.request.HttpHeaders({"HTTP_ORG": "a"})) == {"_store": {"org": ("Org", "a")}}
    assert sys._getframe().f_globals["__name__"] == __name__


def test_a_host_comes_from_two_headers(rf, settings):
    """We can recall a request's host if the site leaves `_get_raw_host` as Django has it."""
    settings.ALLOWED_HOSTS, settings.USE_X_FORWARDED_HOST = ["*"], True
    for meta in ({"HTTP_HOST": "a"}, {"HTTP_HOST": "b", "HTTP_X_FORWARDED_HOST": "a"}):
        request = rf.get("/")
        request.META = meta
        assert request.get_host() == request._get_raw_host() == "a"


def test_conditions_are_read_beside_their_validators():
    """The frame of a running `get_conditional_response` shows which validators a view compares."""
    seen = set()

    class Meta(dict):
        def get(self, name, default=None):
            arguments = sys._getframe(1).f_locals
            seen.add((arguments["etag"], arguments["last_modified"]))
            return default

    import_string("django.utils.cache.get_conditional_response")(SimpleNamespace(META=Meta()), '"v1"', 60)
    assert seen == {('"v1"', 60)}


def test_handlers_answer_through_the_base_class():
    """We patch `get_response` and `get_response_async`, to store a page once all middleware has had it."""
    for handler_class in (WSGIHandler, ASGIHandler):
        assert handler_class.get_response is BaseHandler.get_response
        assert handler_class.get_response_async is BaseHandler.get_response_async


def test_csrf_trace(visit):
    """`CSRF_COOKIE_NEEDS_UPDATE` shows whether a view used the CSRF token."""
    assert "CSRF_COOKIE_NEEDS_UPDATE" not in visit.META
    get_token(visit)
    assert "CSRF_COOKIE_NEEDS_UPDATE" in visit.META


@pytest.mark.skipif(django.VERSION < (6,), reason="needs Django's CSP middleware")
def test_nonce_trace(visit):
    """A request's `_csp_nonce` shows whether a view used the nonce."""
    import_string("django.middleware.csp.ContentSecurityPolicyMiddleware")(HttpResponse).process_request(visit)
    assert not visit._csp_nonce
    str(import_string("django.template.context_processors.csp")(visit)["csp_nonce"])
    assert visit._csp_nonce


def test_hole_traces(rf, monkeypatch):
    """We patch the context processors' `get_token` and `get_nonce`, and a response's `content` and pickling.

    That makes holes. To make them only where they will be filled, we read `csrf_processing_done`,
    `_cache_update_cache`, `_post_render_callbacks`, and the names of the template engine's modules and nodes.
    """
    request = rf.get("/")
    monkeypatch.setattr("django.template.context_processors.get_token", lambda request: "ours")
    response = TemplateResponse(request, engines["django"].from_string("{{ csrf_token }}"))
    response.add_post_render_callback(id)
    assert (response.rendered_content, response._post_render_callbacks) == ("ours", [id])
    import_string("django.middleware.csrf.CsrfViewMiddleware")(id).process_view(request, id, (), {})
    import_string("django.middleware.cache.FetchFromCacheMiddleware")(id).process_request(request)
    assert request.csrf_processing_done
    assert request._cache_update_cache


def test_message_traces(visit):
    """The storage's `_loaded_data` and `added_new` show whether a view read or added messages."""
    storage = SessionStorage(visit)
    storage.add(40, "Failed")
    assert storage.added_new
    assert not hasattr(storage, "_loaded_data")
    len(storage)
    assert hasattr(storage, "_loaded_data")


def test_effect_and_login_traces():
    """We patch `Template.render`, a mail's `recipients` and `message`, and other caches' writes, to see effects.

    To see whether a shared page reads the user, we watch the session's `_auth_user_id`, `_auth_user_backend` and
    `_auth_user_hash`, and change the class of one REST framework request.
    """
    from django.contrib import auth
    from django.core.mail import EmailMessage
    from rest_framework.request import Request

    from django_resicache._core import extensions
    from django_resicache._pages.request import session_reads

    keys = (auth.SESSION_KEY, auth.BACKEND_SESSION_KEY, auth.HASH_SESSION_KEY)
    assert {f"session:{key}" for key in keys} == session_reads.LOGIN
    assert extensions.identity_properties
    assert all(isinstance(vars(Request)[name], property) for name in extensions.identity_properties)
    assert "recipients" in EmailMessage.send.__code__.co_names


def test_lazy_objects():
    """`_wrapped` shows whether a lazy object was evaluated, and `_setup` lets us key a call by its value."""
    lazy = SimpleLazyObject(lambda: "value")
    assert lazy._wrapped is empty
    lazy._setup()
    assert lazy._wrapped == "value"


def test_rest_framework_request(visit):
    """`_request` is Django's request, which holds the traces above."""
    assert vars(pytest.importorskip("rest_framework.request").Request(visit))["_request"] is visit


def test_response_closers():
    """A 304 must run the `_resource_closers` of the response that it replaces."""
    response, closed = HttpResponse(), []
    response._resource_closers.append(lambda: closed.append(True))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("django.core.signals.request_finished.receivers", [])
        response.close()
    assert closed == [True]


def test_response_attributes(visit):
    """We know a response's own attributes and its headers' `_store`, to keep only what a view added.

    They also let us copy a kept page, and open the pages of 0.2.0. We patch one response's `render`, to watch a late
    render.
    """
    page = TemplateResponse(visit, engines["django"].from_string("page")).render()
    responses = [HttpResponse("page"), page, StreamingHttpResponse(["page"]), FileResponse(["page"])]
    assert [attributes.added_to(response) for response in responses] == [{}] * 4
    plain = HttpResponse("page", headers={"Age": "1"})
    assert (plain._container, plain.headers._store["age"]) == ([b"page"], ("Age", "1"))
    assert vars(plain.headers).keys() == {"_store"}


# Django: the ORM.


@pytest.mark.django_db
def test_write_compilers(monkeypatch):
    """We patch their `execute_sql` and `execute_returning_sql`, since signals miss updates and the bulk calls."""
    calls = {kind: [] for kind in ("Insert", "Update", "Delete")}
    for kind, seen in calls.items():
        spy(monkeypatch, getattr(compiler, f"SQL{kind}Compiler"), "execute_sql", seen)
    Group.objects.bulk_create([Group(name="a")])
    assert Group.objects.update(name="b") == 1
    Group.objects.all().delete()
    assert all(calls.values())
    # Any other way to run an update would go unseen.
    runners = {name for name in dir(compiler.SQLUpdateCompiler) if name.startswith("execute")}
    assert runners <= {"execute_sql", "execute_returning_sql"}


@pytest.mark.django_db
def test_what_write_compilers_send_and_fetch(monkeypatch):
    """`prepare_value` and `returning_fields` give us a written row's values.

    We replace the cursor's `rowcount` and `fetchall`, to hide what we asked for.
    """
    prepared = []
    spy(monkeypatch, compiler.SQLInsertCompiler, "prepare_value", prepared)
    Group.objects.bulk_create([Group(name="a"), Group(name="b")])
    assert len(prepared) == 2
    assert compiler.SQLInsertCompiler.returning_fields is None

    def answer(execute, sql, params, many, context):
        execute(sql, params, many, context)
        context["cursor"].rowcount = 7

    with connection.execute_wrapper(answer):
        assert Group.objects.filter(name="a").update(name="c") == 7


def test_query_structure():
    """`Query.where` and its nodes show which rows a statement or a manager's filter names.

    That also uses `_meta`, with `pk_fields`, `all_parents` and `concrete_model`.
    """
    queryset = Group.objects.filter(pk=7)
    (lookup,) = queryset.query.where.children
    assert (queryset.query.where.connector, queryset.query.where.negated) == ("AND", False)
    assert (lookup.lhs.alias, lookup.lhs.target, lookup.rhs) == ("auth_group", Group._meta.pk, 7)
    assert list(Group._meta.pk_fields) == [Group._meta.pk]
    assert not Group._meta.all_parents
    assert (Group._meta.concrete_model, queryset.query.get_meta()) == (Group, Group._meta)


def test_select_structure():
    """We patch `as_sql` and `get_from_clause`, to learn a SELECT's tables, with the joins that its compiler adds.

    That reads the compiler's `where`, a join's `join_fields`, and the query's `alias_map`, `alias_refcount` and
    `external_aliases`.
    """
    query = Permission.objects.filter(pk=7).order_by("content_type__model").query
    select, seen = query.get_compiler("default"), {}
    get_from_clause = select.get_from_clause

    def watched():
        seen.update({alias: source for alias, source in query.alias_map.items() if query.alias_refcount[alias]})
        return get_from_clause()

    select.get_from_clause = watched
    select.as_sql()
    join = seen["django_content_type"]
    assert (join.parent_alias, join.table_name) == ("auth_permission", "django_content_type")
    assert [(near.column, far.column) for near, far in join.join_fields] == [("content_type_id", "id")]
    assert (select.where.children[0].rhs, query.external_aliases) == (7, {})


def test_queryset_state():
    """`_db` and `_hints` give a manager's database.

    `_queryset_class`, `_iterable_class` and `_prefetch_related_lookups` show whether it gives plain rows.
    """
    manager = Group.objects.db_manager("second", hints={"tenant": 1})
    assert (manager._db, manager._hints, manager._queryset_class) == ("second", {"tenant": 1}, models.QuerySet)
    assert (manager.all()._db, manager.all()._hints) == ("second", {"tenant": 1})
    assert manager.all()._iterable_class is ModelIterable
    assert manager.values()._iterable_class is not ModelIterable
    assert manager.prefetch_related("permissions")._prefetch_related_lookups == ("permissions",)


@pytest.mark.django_db
def test_queryset_hooks(monkeypatch):
    """A queryset that overrides `_fetch_all` or `_filter_or_exclude` can't be answered from the cache."""
    calls = []
    for name in ("_filter_or_exclude", "_fetch_all"):
        spy(monkeypatch, models.QuerySet, name, calls)
    list(Group.objects.filter(pk=1))
    assert set(calls) == {"_filter_or_exclude", "_fetch_all"}


@pytest.mark.django_db
@pytest.mark.skipif(django.VERSION < (6, 1), reason="needs fetch modes")
def test_fetch_modes():
    """A cached row gets its queryset's `_fetch_mode`, as `_state.fetch_mode` and `peers`."""
    queryset = Permission.objects.fetch_mode(models.FETCH_PEERS)
    first, *others = queryset
    assert first._state.fetch_mode is queryset._fetch_mode is models.FETCH_PEERS
    assert [peer() for peer in first._state.peers] == [first, *others]


@pytest.mark.django_db
def test_saving(monkeypatch):
    """We patch a write-behind model, so that saving it doesn't overwrite queued changes.

    The patches are of `_save_table`, `clean_fields` and `refresh_from_db`, and of a field's descriptor, `pre_save` and
    `save_form_data`. `_is_pk_set` and `_state` show an unsaved row, which has no key.
    """
    parameters = list(inspect.signature(models.Model._save_table).parameters)
    assert parameters == ["self", "raw", "cls", "force_insert", "force_update", "using", "update_fields"]
    group, calls = Group(name="a"), []
    spy(monkeypatch, Group, "_save_table", calls)
    spy(monkeypatch, Group._meta.get_field("name"), "pre_save", calls)
    assert (group._is_pk_set(), group._state.adding) == (False, True)
    group.save()
    assert (group._is_pk_set(), group._state.adding, group._state.db) == (True, False, "default")
    assert calls[:2] == ["_save_table", "pre_save"]


@pytest.mark.django_db(transaction=True)
def test_transaction_ends(monkeypatch):
    """We patch `set_autocommit`, `commit` and `rollback`, to follow a transaction and act before the site's hooks."""
    calls = []
    for name in ("set_autocommit", "commit", "rollback"):
        spy(monkeypatch, connections["default"], name, calls)
    with transaction.atomic():
        pass
    with transaction.atomic():
        transaction.set_rollback(True)
    assert [name for name in calls if name != "set_autocommit"] == ["commit", "rollback"]
    assert calls[0] == "set_autocommit"


@pytest.mark.django_db
def test_cursors_and_closing(monkeypatch, tmp_path):
    """We patch `chunked_cursor` for SQLite's open snapshots, and `close` to see a session end.

    Backends that switch schema do so in `_cursor`.
    """
    calls, own = [], connection.copy()
    own.settings_dict["NAME"] = str(tmp_path / "db")
    spy(monkeypatch, connections["default"], "chunked_cursor", calls)
    list(Group.objects.iterator())
    for name in ("_cursor", "close"):
        spy(monkeypatch, own, name, calls)
    own.cursor()
    own.close_if_unusable_or_obsolete()
    assert calls == ["chunked_cursor", "_cursor", "close"]


@pytest.mark.django_db
def test_transaction_state():
    """These attributes let us follow a transaction, and `_from_testcase` tells it from a test's.

    They are `atomic_blocks`, `savepoint_ids`, `run_on_commit`, `commit_on_exit`, `closed_in_transaction` and
    `execute_wrappers`.
    """
    with transaction.atomic(), connection.execute_wrapper(wrapper := lambda execute, *args: execute(*args)):
        transaction.on_commit(print)
        assert [block._from_testcase for block in connection.atomic_blocks] == [True, False]
        assert connection.run_on_commit[-1] == (set(connection.savepoint_ids), print, False)
        assert connection.execute_wrappers[-1] is wrapper
        assert connection.commit_on_exit
        assert not connection.closed_in_transaction


# Django: the rest.


def test_live_receivers():
    """We use `_live_receivers`, since `send_robust` can't reach an async receiver from an event loop."""

    async def awaitable(**kwargs):
        pass

    def plain(**kwargs):
        pass

    signal = Signal()
    signal.connect(plain)
    signal.connect(awaitable)
    assert signal._live_receivers("hit") == ([plain], [awaitable])


def test_test_state():
    """`_TestState` shows that a site's tests are running, where the outbox starts no thread."""
    assert hasattr(django.test.utils._TestState, "saved_data")  # Set by `setup_test_environment`.


def test_overridden_settings():
    """`_overridden_settings` and the settings' `_wrapped` let us swap `CACHES` in a site's tests."""

    @override_settings(EXAMPLE=1)
    class Case(SimpleTestCase):
        pass

    assert Case._overridden_settings == {"EXAMPLE": 1}
    with override_settings(EXAMPLE=2):
        assert settings._wrapped.EXAMPLE == 2


# asgiref.


def test_asgiref_context():
    """A background reload must not depend on its request's thread.

    That thread is found through `executors`, `loop_thread_executors`, `thread_sensitive_context` and
    `deadlock_context`.
    """

    async def inside():
        assert asyncio.get_running_loop() in AsyncToSync.loop_thread_executors
        assert AsyncToSync.executors.current is not None

    async def outside():
        assert asyncio.get_running_loop() not in AsyncToSync.loop_thread_executors
        assert await sync_to_async(SyncToAsync.deadlock_context.get)() is True
        async with ThreadSensitiveContext() as context:
            assert SyncToAsync.thread_sensitive_context.get() is context

    async_to_sync(inside)()
    asyncio.run(outside())


def test_restoring_a_context():
    """`_restore_context` takes the request's locals to another thread, with no event loop."""
    local = Local()
    local.tenant = "north"
    context = copy_context()
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(lambda: _restore_context(context) or local.tenant).result() == "north"


# redis-py and django-redis.


def test_sync_connection(server):
    """We use `_connect` and `_sock` for socket options and to diagnose TLS.

    A parser's `on_connect`, `read_response` and `parse_error` give us faster reads.
    """
    parsers = []

    class Parser(redis.connection.DefaultParser):
        def on_connect(self, connection):
            super().on_connect(connection)
            parsers.append(self)

    link = redis.ConnectionPool.from_url(server.url, parser_class=Parser, protocol=3).make_connection()
    with link._connect() as sock:
        assert isinstance(sock, socket.socket)
    link.send_command("PING")
    assert isinstance(link._sock, socket.socket)
    assert parsers[-1].read_response() == b"PONG"
    assert isinstance(Parser.parse_error("LOADING the data"), redis.BusyLoadingError)
    link.disconnect()


def test_push_messages(server):
    """The in-process tier hears of changed keys through a parser's `handle_push_response`."""

    class Parser(redis.connection.DefaultParser):
        def handle_push_response(self, response, **kwargs):
            return response

    link = redis.ConnectionPool.from_url(server.url, parser_class=Parser, protocol=3).make_connection()
    link.send_command("CLIENT", "TRACKING", "ON", "BCAST", "PREFIX", "pushed")
    link.read_response()
    server.client.set("pushed", 1, ex=1)
    assert link.read_response(push_request=True) == [b"invalidate", [b"pushed"]]
    link.disconnect()


def test_async_connection(server, monkeypatch):
    """`_connect`, `_connection_arguments`, `_writer` and `read_from_socket` tell a slow transfer from silence."""
    calls = []

    async def ping():
        link = redis.asyncio.ConnectionPool.from_url(server.url).make_connection()
        for name in ("_connect", "_connection_arguments"):
            spy(monkeypatch, link, name, calls)
        await link.send_command("PING")
        assert isinstance(link._writer, asyncio.StreamWriter)
        if redis.utils.HIREDIS_AVAILABLE:
            spy(monkeypatch, type(link._parser), "read_from_socket", calls)
        assert await link.read_response() == b"PONG"
        await link.disconnect()

    asyncio.run(ping())
    assert calls[:2] == ["_connect", "_connection_arguments"]
    assert "read_from_socket" in calls or not redis.utils.HIREDIS_AVAILABLE


def test_django_redis_state(server):
    """Our subclasses use `_client`, `_ignore_exceptions` and `_server`. Each alias needs its own `_pools`."""
    theirs = RedisCache(server.url, {"OPTIONS": {"IGNORE_EXCEPTIONS": True}})
    assert (theirs._client, theirs._ignore_exceptions) == (None, True)
    assert theirs.client is theirs._client
    assert theirs.client._server == [server.url]
    first, second = get_connection_factory(options={}), get_connection_factory(options={})
    first._pools, second._pools = {}, {}
    assert first.connect(server.url).connection_pool is not second.connect(server.url).connection_pool


# Celery.


def test_celery_apps():
    """`_state._get_active_apps` and `_get_current_object` find the project's app.

    `DEFAULT_ACCEPT_CONTENT`, and kombu's `type_to_name` and `name_to_type`, find a serializer that its workers accept.
    """
    with Celery("contract", set_as_current=False) as app:
        assert app in _state._get_active_apps()
        assert current_app._get_current_object() is _state.get_current_app()
        assert app.conf.accept_content is DEFAULT_ACCEPT_CONTENT
    assert registry.type_to_name[registry.name_to_type["json"]] == "json"


@pytest.mark.django_db(transaction=True)
def test_connection_methods_are_called_on_the_instance(monkeypatch):
    """We wrap these methods and each cursor's class, to act around a commit and to see every statement.

    We come first in `connection_created.receivers`, before the site's own receivers can run any.
    """
    from django.db.backends.signals import connection_created

    own, called = connections["default"], []
    for name in ("commit", "rollback", "set_autocommit", "make_cursor", "make_debug_cursor"):
        method = getattr(own, name)
        monkeypatch.setattr(own, name, lambda *a, name=name, method=method, **k: called.append(name) or method(*a, **k))
    for own.force_debug_cursor in (True, False):
        with transaction.atomic():
            own.cursor().close()
            transaction.set_rollback(own.force_debug_cursor)
    assert set(called) == {"commit", "rollback", "set_autocommit", "make_cursor", "make_debug_cursor"}
    assert connection_created._live_receivers(type(own))[0][0].__module__ == "django_resicache._database.hooks"


def test_child_finalizers():
    """We use `multiprocessing.util.Finalize`, since a child process runs no `atexit` function that it inherits."""
    program = """
from multiprocessing import get_context, util
get_context("fork").Process(target=lambda: util.Finalize(None, print, ["ended"], exitpriority=0)).start()
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "ended\n"


def test_active_locals(monkeypatch):
    """We patch each module's `_active`, and the router's two methods, to see a load read its context."""
    monkeypatch.setattr(trans_real, "_active", SimpleNamespace(value=trans_real.translation("de")))
    monkeypatch.setattr(timezone, "_active", SimpleNamespace(value=timezone.get_fixed_timezone(60)))
    assert (trans_real.gettext("Monday"), timezone.get_current_timezone_name()) == ("Montag", "+0100")


@pytest.mark.django_db
def test_rows_held_by_instances():
    """We find the rows that a cached function is given.

    They are in `_result_cache`, `_prefetched_objects_cache` and `_state.fields_cache`.
    """
    group, permission = Group.objects.create(), Permission.objects.select_related("content_type").first()
    group.permissions.add(permission)
    prefetched = Group.objects.prefetch_related("permissions").get()._prefetched_objects_cache
    assert prefetched["permissions"]._result_cache == [permission]
    assert list(permission._state.fields_cache) == ["content_type"]


@pytest.mark.django_db
def test_read_compilers(monkeypatch):
    """We patch `execute_sql` to answer a read, using the compiler's `as_sql` and `col_count`.

    To know a read that the ORM makes in order to write, we patch `pre_sql_setup`, `Collector.collect` and `save_base`,
    and look at an atomic block's `savepoint`.
    """
    statement = Group.objects.all().query.get_compiler("default")
    parameters = inspect.signature(compiler.SQLCompiler.execute_sql).parameters
    assert list(parameters) == ["self", "result_type", "chunked_fetch", "chunk_size"]
    statement.as_sql()
    monkeypatch.setattr(statement, "as_sql", lambda: ("SELECT 1, 2", ()))
    assert (statement.execute_sql(), statement.col_count) == ([[(1, 2)]], 2)
    assert not (statement.query.select_for_update)
    assert not (statement.query.explain_info)

    blocks = []
    with connection.execute_wrapper(lambda run, *args: blocks.append(connection.atomic_blocks[-1]) or run(*args)):
        Group(pk=1).permissions.set([])
    assert blocks[0].savepoint is False
