"""Fills a response's holes, and makes its headers true of the result."""

from collections.abc import Mapping
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.utils.cache import patch_cache_control, set_response_etag

from django_resicache._core import extensions
from django_resicache._core.digests import recalled_digest
from django_resicache._core.steps import Steps
from django_resicache._pages.request import privacy
from django_resicache._runtime.site_thread import on_site_thread

from . import markers
from .markers import CSRF_TOKEN, Hole


def can_fill(response: Any, by_marker: Mapping[str, Hole]) -> bool:
    """False if the body has been compressed or wrapped since it was rendered, or is another one."""
    if getattr(response, "streaming", True):
        return False
    if any(hole.template for hole in by_marker.values()) and "html" not in response.get("Content-Type", ""):
        return False  # Inside JSON, say, a template's text would need escaping.
    return len(markers.markers_in(response.content.decode("latin-1"), by_marker)) == len(by_marker)


def set_etag(response: Any, by_marker: Mapping[str, Hole]) -> None:
    """Give an unfilled response an `ETag` that the next render of the same page will have too, unlike its markers."""
    if not by_marker:
        set_response_etag(response)
        return
    numbers = {marker: f"\0{number}\0" for number, marker in enumerate(by_marker)}
    numbered = HttpResponse(markers.filled(response.content, numbers, "ascii"))
    if etag := set_response_etag(numbered).get("ETag"):
        response.headers["ETag"] = etag


def _is_personal(hole: Hole, text: str) -> bool:
    """The site didn't ask for an integration's hole. While that is empty, the response keeps its headers."""
    return hole.is_personal and not (hole.kind in extensions.hole_fillers and not text)


def fill(request: HttpRequest, response: Any, by_marker: Mapping[str, Hole]) -> Steps[None]:
    def make_texts() -> dict[str, str]:
        return {marker: markers.text_of(hole, request) for marker, hole in by_marker.items()}

    has_templates = any(hole.template for hole in by_marker.values())
    texts = (yield from on_site_thread(make_texts)) if has_templates else make_texts()
    response.content = markers.filled(response.content, texts, response.charset)
    if response.has_header("Content-Length"):
        response.headers["Content-Length"] = str(len(response.content))

    if any(_is_personal(by_marker[marker], text) for marker, text in texts.items()):
        patch_cache_control(response, private=True)
        del response["Last-Modified"]  # It says nothing of what filled them.
    if privacy.used_csp_nonce(request):
        del response["ETag"]  # After a 304, a browser would hold the old nonce under the new policy.
    elif etag := response.get("ETag"):
        # Tokens differ each time, but all those of one secret are as good as each other.
        secret = dict.get(request.META, "CSRF_COOKIE")
        filled = [secret if by_marker[marker] == CSRF_TOKEN else text for marker, text in texts.items()]
        response.headers["ETag"] = f'W/"{recalled_digest(repr((etag, filled)))}"'
