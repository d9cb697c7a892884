"""Each patch comes with the feature that needs it, and the registry lists exactly what has been changed."""

import json
import os
import subprocess
import sys
import textwrap
from importlib.util import find_spec

import django
import pytest

from django_resicache._core.patches import Feature
from tests import ROOT

NAME = f"{__package__}.middleware.name"
SINCE_6 = django.VERSION >= (6,)


def attributes(owner, names):
    return [f"{owner}.{name}" for name in names.split()]


TRANSACTIONS = {"TRANSACTIONS": ["each database connection's statements, commits, rollbacks and cursors"]}
# No setting tells whether a site will use django-storages. This patch only waits for one of its backends.
IF_INSTALLED = {"SIGNED_URLS": ["BaseStorage.__init_subclass__"]} if find_spec("storages") else {}
CONTEXT = {
    "CONTEXT": [
        *attributes("ConnectionRouter", "db_for_read db_for_write"),
        "django.utils.timezone._active",
        "django.utils.translation.trans_real._active",
    ]
}
WRITES = {
    "WRITES": [
        *(f"SQL{verb}Compiler.execute_sql" for verb in ("Insert", "Update", "Delete")),
        *(["SQLUpdateCompiler.execute_returning_sql"] if SINCE_6 else []),
    ]
}
TRACK = WRITES | {"TRACK": attributes("SQLCompiler", "as_sql get_from_clause")}
QUERIES = TRACK | {
    "QUERIES": [
        *attributes("Model", "refresh_from_db save_base validate_constraints validate_unique"),
        *("Collector.collect", "QuerySet.get_or_create", "SQLCompiler.execute_sql", "SQLUpdateCompiler.pre_sql_setup"),
    ]
}
PAGES = CONTEXT | {
    "PAGES": [
        *attributes("WSGIRequest", "__init__ COOKIES headers"),
        *attributes("ASGIRequest", "__init__ COOKIES headers"),
        *attributes("BaseHandler", "get_response get_response_async"),
        "CsrfViewMiddleware.process_request",
        *attributes("SessionStore", "load exists create save delete aload aexists acreate asave adelete"),
        *attributes("django.contrib.auth", "get_user aget_user"),
        *attributes("HttpResponse", "content __reduce_ex__"),
        *attributes("SessionBase", "__contains__ __getitem__ get pop has_key aget apop ahas_key"),
        *attributes("SessionBase", "_get_session _aget_session _session session_key _session_key"),
        *attributes("django.template.context_processors", "get_token get_nonce" if SINCE_6 else "get_token"),
    ]
}
MIDDLEWARE = PAGES | {"MIDDLEWARE": ["EmailMessage.message", "EmailMessage.recipients", "Template.render"]}
MIDDLEWARE["MIDDLEWARE"] += [
    *attributes("django.utils.timezone", "now localdate"),
    *attributes("django.contrib.humanize.templatetags.humanize", "naturalday naturaltime"),
    *attributes("TimestampSigner", "timestamp unsign"),
    *attributes("PasswordResetTokenGenerator", "check_token make_token"),
    *("django.utils.timesince.timesince", "NowNode.render", "DatabaseErrorWrapper.__exit__"),
    *(["PartialTemplate.render"] if SINCE_6 else []),
]
MIDDLEWARE["MIDDLEWARE"] += [
    *attributes("socket", "recv recv_into recvfrom connect getaddrinfo"),
    *("SSLSocket.do_handshake", "BaseEventLoop.create_connection"),
    *attributes("StreamReader", "read readexactly readuntil"),
    *("SSLSocket.read", "StreamWriter.drain", "Popen.__init__", "Thread.start"),
    *("ThreadPoolExecutor.submit", "ProcessPoolExecutor.submit"),
]
DURING_A_RENDER = "the class of a request, while a cached page or fragment is rendered"
MANAGER = """
    from django.db import models
    from django_resicache.models import CachedManager

    class Post(models.Model):
        views = models.IntegerField()
        objects = CachedManager({})

        class Meta:
            app_label = "blog"
"""
FUNCTION = """
    from django_resicache.decorators import cached

    cached(60)(lambda: 1)()
"""


@pytest.fixture
def run_site(server):
    def run(code, **settings):
        given = json.dumps({"url": server.url, "code": textwrap.dedent(code), **settings})
        environment = {name: value for name, value in os.environ.items() if name != "DJANGO_SETTINGS_MODULE"}
        command = [sys.executable, "-c", f"from {__package__}.site import main; main()", given]
        done = subprocess.run(command, env=environment, cwd=ROOT, stdout=subprocess.PIPE, check=True, timeout=250)
        return json.loads(done.stdout)

    return run


@pytest.mark.parametrize(
    ("code", "settings", "expected"),
    [
        pytest.param("get('/plain'); cache.get_or_set('new', list)", {"app": False}, {}, id="backend only"),
        pytest.param("get('/plain'); get('/hole'); import django_resicache.decorators", {}, {}, id="app installed"),
        pytest.param(FUNCTION, {}, CONTEXT, id="cached"),
        pytest.param("", {"options": {"TRACK": "__all__"}}, TRACK, id="TRACK"),
        pytest.param("", {"options": {"TRACK": "__all__", "QUERIES": "__all__"}}, QUERIES, id="QUERIES"),
        pytest.param(MANAGER.format(""), {}, WRITES, id="CachedManager"),
        pytest.param("get('/name')", {"urls": "cached", "MIDDLEWARE": [NAME]}, PAGES, id="cache_page"),
        pytest.param("get('/fragment'); get('/fragment')", {}, PAGES, id="fragments"),
        pytest.param(
            "get('/plain')",
            {"MIDDLEWARE": ["django_resicache.middleware.PageCacheMiddleware"]},
            MIDDLEWARE,
            id="middleware",
        ),
    ],
)
def test_a_site_has_only_the_patches_of_its_features(run_site, code, settings, expected):
    seen = run_site(code, **settings)
    always = TRANSACTIONS | (IF_INSTALLED if settings.get("app", True) else {})
    listed = always | expected
    if "PAGES" in expected:  # The render gives the request its own class back, so nothing is left to find.
        listed["PAGES"] = [*listed["PAGES"], DURING_A_RENDER]
    assert seen["listed"] == {feature: sorted(names) for feature, names in listed.items()}
    assert sorted(set(seen["found"])) == sorted(name for names in expected.values() for name in names)


def test_write_behind_patches_only_its_own_model(run_site):
    seen = run_site(MANAGER.format("write_behind=['views']"))
    assert seen["listed"]["WRITE_BEHIND"] == [
        *attributes("Post", "_save_table clean_fields refresh_from_db views"),
        "each such field's pre_save and save_form_data",
    ]
    assert seen["found"] == sorted(WRITES["WRITES"])


def outcomes(seen):
    """Each response's body, and the last part of its status that says what happened."""
    return [(body, "hit" if "; hit" in status else status.rpartition("; ")[2]) for body, status in seen["result"]]


def test_the_first_request_of_a_process_stores_its_page(run_site):
    seen = run_site("result = [get('/name'), get('/name')]", urls="cached", MIDDLEWARE=[NAME])
    assert outcomes(seen) == [("", "stored"), ("", "hit")]


def test_a_request_that_was_built_before_the_first_page_was_declared_neither_stores_nor_hits(run_site):
    code = "result = [get('/name', name) for name in ('ann', 'bob', 'ann', 'bob')]"
    for _ in range(2):  # The second process finds the first one's pages.
        found = outcomes(run_site(code, MIDDLEWARE=[NAME, f"{__package__}.middleware.late_urlconf"]))
        assert [body for body, _ in found] == ["ann", "bob", "ann", "bob"]
        assert (found[0][1], found[3][1]) == ("detail=privacy-unknown", "hit")


def test_the_request_that_compiles_the_first_fragment_shares_it_with_nobody(run_site):
    """A fragment doesn't vary on the query, so `n` tells which request rendered it."""
    code = "result = [get(f'/fragment?n={n}', name)[0] for n, name in enumerate(['ann', 'bob', 'ann', 'bob'])]"
    assert run_site(code)["result"] == ["ann0", "bob1", "ann2", "bob1"]


def test_in_an_isolated_cache_the_first_fragment_is_stored(run_site):
    code = """
        from django_resicache.testing import isolated_cache

        with isolated_cache():
            result = [get(f"/fragment?n={n}")[0] for n in range(2)]
    """
    assert run_site(code)["result"] == ["0", "0"]


def test_no_page_is_stored_if_the_handler_was_wrapped_before_the_first_page_was_declared(run_site):
    code = """
        import functools
        from django.test import Client

        client = Client()
        client.handler.get_response = functools.partial(client.handler.get_response)
        result = [("", client.get("/name")["Cache-Status"]) for _ in range(2)]
    """
    assert outcomes(run_site(code, urls="cached", MIDDLEWARE=[NAME])) == [("", "detail=privacy-unknown")] * 2


def test_django_still_reports_a_broken_urlconf_as_the_requests_error(run_site):
    code = """
        from django.core.signals import got_request_exception

        result = []
        got_request_exception.connect(lambda request, **kwargs: result.append(request.path), weak=False)
        try:
            get("/plain")
        except LookupError as error:
            result.append(str(error))
    """
    result = run_site(code, urls="broken")["result"]
    assert (result[0], result[-1]) == ("/plain", "a mistake in the URLconf")


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, TRANSACTIONS),
        ({"urls": "cached"}, TRANSACTIONS | {"PAGES": PAGES["PAGES"]}),
        (
            {"MIDDLEWARE": ["django_resicache.middleware.PageCacheMiddleware"]},
            TRANSACTIONS | {feature: MIDDLEWARE[feature] for feature in ("PAGES", "MIDDLEWARE")},
        ),
    ],
    ids=["app installed", "cache_page", "middleware"],
)
def test_the_doctor_prints_the_patches_that_a_server_starts_with(run_site, settings, expected):
    code = """
        import io, json
        from django.core.management import call_command

        call_command("resicache", "doctor", "--json", stdout=(output := io.StringIO()))
        result = [finding["found"] for finding in json.loads(output.getvalue()) if finding["check"] == "patches"]
    """
    assert run_site(code, **settings)["result"] == [
        f"{Feature[feature].value}: {', '.join(sorted(names))}." for feature, names in (expected | IF_INSTALLED).items()
    ]
