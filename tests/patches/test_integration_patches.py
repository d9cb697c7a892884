"""An integration patches its package only on a site that uses it. Most of these need `make test-neighbours`."""

from importlib.util import find_spec

import pytest

from .test_patches import CONTEXT, DURING_A_RENDER, IF_INSTALLED, MIDDLEWARE, TRACK, TRANSACTIONS, attributes
from .test_patches import run_site as run_site

SITE = {"MIDDLEWARE": ["django_resicache.middleware.PageCacheMiddleware"], "options": {"TRACK": "__all__"}}
AUTH = ["django.contrib.contenttypes", "django.contrib.auth"]
PERMISSIONS = "has_perm has_module_perms get_user_permissions get_group_permissions get_all_permissions"
OF_AUTH = [
    f"{owner}.{prefix}{name}"
    for owner in ("AnonymousUser", "PermissionsMixin")
    for prefix in ("", "a")
    for name in PERMISSIONS.split()
]
WAGTAIL = ["wagtail", "wagtail.admin", "wagtail.images", "wagtail.search", "wagtail.users", "taggit"]


def case(package, expected, *, apps=(), code="", **settings):
    needs = pytest.mark.skipif(not find_spec(package.partition(".")[0]), reason=f"needs {package}")
    return pytest.param(
        code, settings | {"INSTALLED_APPS": ["django_resicache", *apps]}, expected, marks=needs, id=package
    )


@pytest.mark.parametrize(
    ("code", "settings", "expected"),
    [
        case("django.contrib.auth", {"PAGES": OF_AUTH}, apps=AUTH),
        case("django.contrib.sites", {"TRACK": ["SiteManager.get_current"]}, apps=["django.contrib.sites"]),
        case("aiohttp", {"MIDDLEWARE": ["ClientSession._request"]}, code="import aiohttp"),
        case("httpx", {"MIDDLEWARE": ["AsyncClient.send"]}, code="import httpx"),
        case("sekizai", {"PAGES": ["UniqueSequence.insert"]}, apps=["sekizai"]),
        case("django_scopes", {"CONTEXT": ["django_scopes.state.state"]}, code="import django_scopes"),
        case(
            "django_multitenant",
            {"CONTEXT": ["django_multitenant.utils._context"]},
            code="import django_multitenant.utils",
        ),
        case(
            "constance",
            {"OUTSIDE_DATA": attributes("RedisBackend", "get mget aget amget")},
            apps=["constance"],
            CONSTANCE_CONFIG={},
        ),
        case(
            "haystack",
            {"OUTSIDE_DATA": ["BaseEngine.get_backend"]},
            apps=["haystack"],
            HAYSTACK_CONNECTIONS={"default": {"ENGINE": "haystack.backends.simple_backend.SimpleEngine"}},
        ),
        case(
            "storages",
            {"SIGNED_URLS": ["S3Storage.url"]},
            code="import storages.backends.s3",
        ),
        case(
            "wagtail",
            {
                "PAGES": [
                    *OF_AUTH,
                    *("AbstractRendition.cache_backend", "Library.tags", "PreviewableMixin.make_preview_request"),
                    "Site.clear_site_root_paths_cache",
                ],
                "MIDDLEWARE": [
                    *("ModelIterable.__iter__", "SQLCompiler.as_sql"),
                    *attributes("Page", "__init__ __dir__ __getattribute__"),
                ],
            },
            apps=[*AUTH, *WAGTAIL],
            STATIC_URL="/static/",
        ),
    ],
)
def test_a_package_in_use_adds_only_its_own_patches(run_site, code, settings, expected):
    listed = run_site(f"{code}\nget('/plain')", **SITE, **settings)["listed"]
    usual = TRANSACTIONS | CONTEXT | TRACK | MIDDLEWARE | IF_INSTALLED
    added = {
        feature: sorted(set(names) - {DURING_A_RENDER, *usual.get(feature, ())}) for feature, names in listed.items()
    }
    assert {feature: names for feature, names in added.items() if names} == {
        feature: sorted(names) for feature, names in expected.items()
    }


def test_the_middleware_imports_no_task_package_that_the_site_does_not_use(run_site):
    code = "import sys; get('/plain'); result = sorted({'django_tasks', 'django.tasks'} & sys.modules.keys())"
    assert run_site(code, **SITE)["result"] == []
