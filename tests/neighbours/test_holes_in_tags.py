"""Holes inside Wagtail's `{% include_block %}` and crispy forms' `{% crispy %}`."""

import re

from django.shortcuts import render
from django.test import Client

from . import wagtail_site
from .project import MIDDLEWARE, mount, project, templates
from .test_whole_sites import guest, warm, with_page_cache

SOURCES = {
    "blocks.html": "{% load wagtailcore_tags %}{% include_block body %}",
    "kept.html": "{% load wagtail_cache %}{% wagtailcache 60 a %}{% include 'blocks.html' %}{% endwagtailcache %}",
    "filtered.html": "{{ body.0.render|upper }}",
    "form.html": '{% load resicache %}{% csrf_token %}{% uncached "theme.html" %}',
    "theme.html": "[{{ request.COOKIES.theme }}]",
    "crispy.html": "{% load crispy_forms_tags %}{% crispy form %}",
}
LOADERS = [("django.template.loaders.locmem.Loader", SOURCES), "django.template.loaders.app_directories.Loader"]
(ENGINE,) = templates()
SETTINGS = with_page_cache(
    {
        "MIDDLEWARE": MIDDLEWARE,
        "ROOT_URLCONF": mount.__module__,
        "TEMPLATES": [ENGINE | {"APP_DIRS": False, "OPTIONS": ENGINE["OPTIONS"] | {"loaders": LOADERS}}],
    }
)
WAGTAIL = wagtail_site.SETTINGS | SETTINGS


def check_forms(*, are_hits, count=1):
    """Each guest's tokens pass Django's check. Gives the guests' pages."""
    warm("/")
    pages = []
    for client in (guest(1), guest(2)):
        response = client.get("/")
        assert ("; hit" in response["Cache-Status"]) == are_hits, response["Cache-Status"]
        tokens = re.findall(r'name="csrfmiddlewaretoken" value="(\w+)"', response.text)
        assert [client.post("/", {"csrfmiddlewaretoken": token}).status_code for token in tokens] == [200] * count
        pages.append(response.text)
    return pages


def stream_of(block, value):
    from wagtail import blocks

    return blocks.StreamBlock([("only", block)]).to_python([{"type": "only", "value": value}])


@project("wagtail", **WAGTAIL)
def test_a_form_in_nested_blocks_is_a_hole(relay):
    from wagtail import blocks

    form = blocks.StructBlock([("title", blocks.CharBlock())], template="form.html")
    body = stream_of(blocks.ListBlock(form), [{"title": "Ask"}, {"title": "Order"}])
    mount(lambda request: render(request, "blocks.html", {"body": body}))
    pages = check_forms(are_hits=True, count=2)
    assert [re.findall(r"\[(\w+)\]", page) for page in pages] == [["shade1"] * 2, ["shade2"] * 2]


@project("wagtail", **WAGTAIL)
def test_a_block_with_a_render_of_its_own_gets_the_real_text(relay):
    from wagtail import blocks

    kept = []

    class Keeping(blocks.CharBlock):
        def render(self, value, context=None):
            kept.append(super().render(value, context))
            return kept[-1]

    body = stream_of(Keeping(template="form.html"), "Ask")
    mount(lambda request: render(request, "blocks.html", {"body": body}))
    check_forms(are_hits=False)
    assert "resicachehole" not in "".join(kept)


@project("wagtail", **WAGTAIL)
def test_wagtails_fragment_keeps_no_marker(relay):
    from wagtail import blocks

    body = stream_of(blocks.CharBlock(template="form.html"), "Ask")
    mount(lambda request: render(request, "kept.html", {"body": body}))
    assert all("resicachehole" not in Client().get("/").text for _ in range(2))


@project("wagtail", **WAGTAIL)
def test_a_block_that_a_variable_renders_gets_the_real_text(relay):
    from wagtail import blocks

    def view(request):
        class KnowsTheRequest(blocks.CharBlock):
            def get_context(self, value, parent_context=None):
                return {"request": request}

        return render(request, "filtered.html", {"body": stream_of(KnowsTheRequest(template="form.html"), "Ask")})

    mount(view)
    assert [guest(number).get("/").text for number in (1, 2)] == ["[SHADE1]", "[SHADE2]"]


def serve_crispy_form(*layout):
    from crispy_forms.helper import FormHelper
    from crispy_forms.layout import Layout
    from django import forms

    class Question(forms.Form):
        text = forms.CharField()
        helper = FormHelper()
        helper.layout = Layout("text", *layout)

    mount(lambda request: render(request, "crispy.html", {"form": Question()}))


CRISPY = {
    "apps": ["crispy_forms", "crispy_bootstrap5"],
    "CRISPY_TEMPLATE_PACK": "bootstrap5",
    "CRISPY_ALLOWED_TEMPLATE_PACKS": ["bootstrap5"],
    **SETTINGS,
}


@project("crispy_bootstrap5", **CRISPY)
def test_a_crispy_forms_token_is_a_hole(relay):
    serve_crispy_form()
    check_forms(are_hits=True)


@project("crispy_bootstrap5", **CRISPY)
def test_a_crispy_layout_gets_the_real_token_since_the_form_keeps_its_text(relay):
    from crispy_forms.layout import HTML

    serve_crispy_form(HTML("{% csrf_token %}"))
    check_forms(are_hits=False, count=2)
