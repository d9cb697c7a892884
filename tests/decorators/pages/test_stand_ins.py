"""The stand-ins are on every request of every site, so they must act as what they replace."""


import pytest

from django_resicache.decorators import cache_page
from tests.support.site import site_fixture as site_fixture

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.mark.parametrize("read", [lambda headers: headers["Org"], lambda headers: dict(headers.items())["Org"]])
def test_reads_are_still_seen_after_a_tracer_has_listed_the_headers(site, read):
    site.hooks["request"] = eval("lambda request: dict(request.headers) and None", {"__name__": "sentry_sdk.django"})
    site.serve(cache_page(60), lambda request: read(request.headers))
    assert [site.text(Org=org) for org in "ab"] == ["a", "b"]
