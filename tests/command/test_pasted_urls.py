"""URLs as people paste them."""

from types import ModuleType

import pytest
from django.urls import path

from django_resicache._ops.operations.pasted_urls import parse


@pytest.fixture(autouse=True)
def site(settings):
    settings.ALLOWED_HOSTS = ["shop.example", "tea"]
    settings.ROOT_URLCONF = urls = ModuleType("urls")
    urls.urlpatterns = [path(route, lambda request: None) for route in ("tea/", "index.php/tea/")]


@pytest.mark.parametrize(
    ("pasted", "url"),
    [
        ("/tea/?a=1", "/tea/?a=1"),
        ("tea/", "/tea/"),
        ("  /tea/#top\n", "/tea/"),
        ("?page=2", "/?page=2"),
        ("<https://shop.example/tea/>", "https://shop.example/tea/"),
        ("HTTPS://Shop.Example", "https://shop.example/"),
        ("https://me:secret@shop.example/tea/", "https://shop.example/tea/"),
        ("shop.example", "http://shop.example/"),
        ("elsewhere.example/tea/", "http://elsewhere.example/tea/"),
        ("localhost:8000/tea/", "http://localhost:8000/tea/"),
        ("tea:8000/tea/", "http://tea:8000/tea/"),
        ("[::1]:8000/tea/", "http://[::1]:8000/tea/"),
        ("https%3A%2F%2Fshop.example%2Ftea%2F%3Fa%3D1", "https://shop.example/tea/?a=1"),
        ("robots.txt", "/robots.txt"),
        ("index.php/tea/", "/index.php/tea/"),
        ("v1.0/tea/", "/v1.0/tea/"),
    ],
)
def test_a_pasted_url_is_understood(pasted, url):
    assert parse(pasted) == parse(url) == url


@pytest.mark.parametrize("pasted", ["", " ", "#top", "ftp://shop.example/", "http://["])
def test_what_is_no_url_is_refused(pasted):
    with pytest.raises(ValueError, match="URL"):
        parse(pasted)
