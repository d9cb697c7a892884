"""Which URL patterns are split by template."""

import pytest
from django.template.response import SimpleTemplateResponse
from django.urls import ResolverMatch, include, path, re_path, resolve

from django_resicache._pages import row_names


@pytest.mark.parametrize(
    ("route", "is_split"),
    [
        (r"^((?:[\w\-]+/)*)$", True),
        (r"^([\w\-/]*)$", True),
        (r"^(?P<slug>[0-9A-Za-z-_.//]+)/$", True),
        (r"wiki/(?P<path>.+/|)$", True),
        ("en/pages/<path:url>", True),
        ("products/<slug:slug>/", False),
        (r"^products/(?P<pk>[^/.]+)/$", False),
        (r"^(?P<year>[0-9]+)/(?P<month>[0-9]+)/$", False),
        ("", False),
    ],
)
def test_a_pattern_that_matches_paths_of_any_depth_is_split(route, is_split):
    match = ResolverMatch(print, (), {}, url_name="page", route=route)
    found = row_names.row_name(match, SimpleTemplateResponse(["pages/7.html", "pages/any.html"]))
    assert found == ("page (pages/any.html)" if is_split else "page")
    assert row_names.is_row_of("page", found)
    assert not row_names.is_row_of("pag", found)


def test_a_view_has_a_bounded_number_of_rows():
    match = ResolverMatch(print, (), {}, url_name="many-templates", route="<path:url>")
    found = {row_names.row_name(match, SimpleTemplateResponse(f"{number}.html")) for number in range(200)}
    assert len(found) == row_names.MOST_TEMPLATES + 1
    assert "many-templates" in found


urlpatterns = [
    path("shop/", print, name="closed"),
    path("en/", include([re_path(r"^about/$", print, name="closed"), re_path(r"^blog/", print, name="open")])),
]


@pytest.mark.parametrize(("url", "row"), [("/shop/", "closed"), ("/en/about/", "closed"), ("/en/blog/", "open (a)")])
def test_a_pattern_with_an_open_end_is_split(url, row):
    assert row_names.row_name(resolve(url, __name__), SimpleTemplateResponse("a")) == row
