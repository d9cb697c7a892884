"""Numbers and sentences as the pages show them."""

from django.template.defaultfilters import filesizeformat
from django.utils.html import escape, format_html
from django.utils.safestring import SafeString, mark_safe

from django_resicache._ops.operations import wording

UNKNOWN = "\N{EN DASH}"


def count(number: float | None) -> str:
    return UNKNOWN if number is None else f"{number:,.0f}"


def duration(seconds: float | None) -> str:
    text = "0 s" if seconds == 0 else wording.duration(seconds) or UNKNOWN
    return text.replace(" ", "\N{NO-BREAK SPACE}")


def share(fraction: float | None) -> str:
    return UNKNOWN if fraction is None else f"{fraction:.1%}".replace(".0%", "%")


def size(size_bytes: int | None) -> str:
    return UNKNOWN if size_bytes is None else filesizeformat(size_bytes)


def bar_width(fraction: float | None) -> str:
    """For an SVG attribute. It is text, or a template would write it with the language's decimal comma."""
    return f"{min(fraction or 0, 1):.1%}"


def sentence(text: str) -> SafeString:
    """Escaped, with what stands between backticks as code."""
    parts = text.split("`")
    if len(parts) % 2 == 0:  # A name has a backtick of its own, so the pairs are unknown.
        return escape(text)
    pieces = (format_html("<code>{}</code>", part) if index % 2 else escape(part) for index, part in enumerate(parts))
    return mark_safe("".join(pieces))
