"""Reads a URL as people paste it, for the dashboard and the command."""

import re
from urllib.parse import unquote, urlsplit, urlunsplit

from django.conf import settings
from django.http.request import split_domain_port, validate_host

from .url_views import match_of

_AROUND = "\"'<>"  # Chats and mail put these around a link.
_SCHEME = re.compile(r"[a-z][a-z0-9+.-]*://", re.IGNORECASE)
_ENCODED_WHOLE = re.compile(r"(https?%3A)?%2F", re.IGNORECASE)  # As in the value of `?next=`.
_FIRST_PART = re.compile(r"[^/?#]*")
_DOMAIN = re.compile(r"([a-z0-9-]+\.)+[a-z]{2,}")
_ADDRESS = re.compile(r"\d+(\.\d+){3}|\[.*\]")


def parse(pasted: str) -> str:
    """Gives a whole URL, or a path that starts with "/". It has no fragment, user name or password.

    "example.com/tea/#top" gives "http://example.com/tea/", and "tea/" gives "/tea/".

    Raises:
        ValueError: It is empty or malformed, or has a scheme other than HTTP's.
    """
    text = _unwrapped(pasted)
    if not text.partition("#")[0]:
        raise ValueError('Give a URL, or a path such as "/products/".')
    if not is_surely_url(text):
        text = f"//{text}" if _starts_with_host(text) else f"/{text}"
    parts = urlsplit(text)
    if parts.scheme not in ("", "http", "https"):
        raise ValueError(f'A page\'s URL starts with "http://" or "https://", not "{parts.scheme}://".')
    host = parts.netloc.rpartition("@")[2].lower()
    scheme = parts.scheme or ("https" if settings.SECURE_SSL_REDIRECT else "http")
    return urlunsplit((scheme if host else "", host, parts.path or "/", parts.query, ""))


def is_surely_url(pasted: str) -> bool:
    """Whether it starts with a scheme or a slash. Any other text may as well be a key."""
    text = _unwrapped(pasted)
    return text.startswith("/") or bool(_SCHEME.match(text))


def _unwrapped(pasted: str) -> str:
    text = pasted.strip()
    if "/" in text and text[0] in _AROUND and text[-1] in _AROUND:
        text = text[1:-1].strip()
    return unquote(text) if _ENCODED_WHOLE.match(text) else text


def _starts_with_host(text: str) -> bool:
    """Tells "example.com/tea/" from "robots.txt" and "index.php/tea/"."""
    first = _FIRST_PART.findall(text)[0]
    domain, port = split_domain_port(first.rpartition("@")[2])
    named = [host for host in settings.ALLOWED_HOSTS if host != "*"]
    if _ADDRESS.fullmatch(domain) or validate_host(domain, [".localhost"]):
        return True
    if not _DOMAIN.fullmatch(domain):  # A host such as "shop" is as likely to be the start of a path.
        return validate_host(domain, named) and bool(port or not match_of(f"/{text}"))
    if port or domain.startswith("www.") or validate_host(domain, named):
        return True
    return text.startswith(f"{first}/") and ("*" in settings.ALLOWED_HOSTS or not match_of(f"/{text}"))
