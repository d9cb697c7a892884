"""Reads and writes the headers that every hit gets. Django's own way encodes and checks each name and value."""

from typing import Any

from django.http.response import ResponseHeaders

_ABSENT = ("", "")


def get(response: Any, name: str) -> str:
    """The header's value, or "" if the response has none."""
    headers: Any = response.headers
    is_djangos = type(response.headers) is ResponseHeaders
    found: str = headers._store.get(name.lower(), _ABSENT)[1] if is_djangos else headers.get(name, "")
    return found


def put(response: Any, name: str, value: str) -> None:
    """The value must be fit to send: our own text, or one that Django has checked."""
    headers: Any = response.headers
    if type(response.headers) is ResponseHeaders:
        headers._store[name.lower()] = name, value
    else:
        headers[name] = value
