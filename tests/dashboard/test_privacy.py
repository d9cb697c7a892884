"""What a lookup must not show."""

import threading

import pytest

from .conftest import ROOT, text
from .test_pages import SESSION_ID


@pytest.mark.parametrize("options", [{}, {"CLEAR_PATTERN": "*"}], ids=["by default", "with CLEAR_PATTERN"])
def test_another_tenants_key_is_not_found_by_its_name_in_redis(make_cache, editor, options):
    tenant = threading.local()

    def key_function(key, prefix, version):
        return f"{getattr(tenant, 'name', 'public')}:{version}:{key}"

    cache = make_cache("default", params={"KEY_FUNCTION": key_function}, **options)
    tenant.name = "north"
    cache.set("plans", 1, tags="merger")
    assert "merger" in text(editor.get(ROOT + "lookup/?q=plans"))
    tenant.name = "south"
    assert "Nothing is stored" in text(editor.get(ROOT + "lookup/?q=north:1:plans"))


def test_a_session_id_after_a_percent_escape_is_masked(backend, client, editor):
    url = f"/shelf/?next=%2Fcart%3Fs%3D{SESSION_ID}"
    client.get(url)
    shown = text(editor.get(ROOT + "lookup/", {"q": url}))
    assert "1 stored copy" in shown
    assert SESSION_ID not in shown
