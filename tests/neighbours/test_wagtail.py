"""Wagtail's user bar, renditions and previews."""

import io

from django.core.cache import cache
from django.template import engines
from django.test import Client, override_settings

from . import wagtail_site
from .project import project, templates
from .test_tracking import TRACK
from .test_whole_sites import hit, with_page_cache

SITE = with_page_cache(wagtail_site.SETTINGS)


def use_template(text):
    """Every page of the site gets this one, for the rest of the process."""
    [engine] = templates()
    own = ("django.template.loaders.locmem.Loader", {"wagtail_site/page.html": text})
    engine["OPTIONS"]["loaders"] = [own, "django.template.loaders.app_directories.Loader"]
    override_settings(TEMPLATES=[engine | {"APP_DIRS": False}]).enable()


def warm(client, path):
    for _ in range(3):
        client.get(path)


def logged_in(name, **flags):
    from django.contrib.auth.models import User

    client = Client()
    client.force_login(User.objects.create_user(name, **flags))
    return client


def served(client, path):
    response = client.get(path)
    assert "; hit" in response["Cache-Status"], response["Cache-Status"]
    return response.content.decode()


def without_cache(client, path):
    with override_settings(MIDDLEWARE=wagtail_site.SETTINGS["MIDDLEWARE"]):
        plain = Client()
        plain.cookies = client.cookies
        return plain.get(path).content.decode()


@project("wagtail", options=TRACK, **SITE)
def test_everybody_shares_a_page_and_only_editors_get_its_user_bar(relay):
    blog = wagtail_site.populate()
    use_template('{% load wagtailuserbar %}{{ page.title }}{% wagtailuserbar "top-left" %}')
    editor, member = logged_in("editor", is_superuser=True), logged_in("member")
    for path, page in (("/first/", blog.post), ("/", blog.home)):
        warm(editor, path)
        assert hit(Client(), path) == served(member, path) == page.title
        bar = served(editor, path)
        assert f"/admin/pages/{page.pk}/edit/" in bar
        assert "w-userbar--top-left" in bar
        assert bar == without_cache(editor, path)
        assert ["private" in client.get(path)["Cache-Control"] for client in (editor, Client())] == [True, False]


@project("wagtail", options=TRACK, **SITE | {"apps": ["tests.neighbours.early_app", *SITE["apps"]]})
def test_the_user_bar_is_a_hole_though_a_page_was_declared_before_the_apps_were_ready(relay):
    wagtail_site.populate()
    warm(Client(), "/first/")
    assert "Green tea" in served(logged_in("member"), "/first/")


@project("wagtail", options=TRACK, **SITE)
def test_a_members_page_is_not_shared_with_guests(relay):
    from wagtail.models import PageViewRestriction

    PageViewRestriction.objects.create(page=wagtail_site.populate().post, restriction_type="login")
    member = logged_in("member")
    warm(member, "/first/")
    assert b"Green tea" in member.get("/first/").content
    assert Client().get("/first/").status_code == 302


@project("wagtail", options=TRACK, **SITE)
def test_a_fragment_holds_the_user_bar_as_a_hole(relay):
    post = wagtail_site.populate().post
    use_template("{% load resicache wagtailuserbar %}{% cache 60 bar %}Bar{% wagtailuserbar %}{% endcache %}")
    editor = logged_in("editor", is_superuser=True)
    warm(editor, "/first/")
    assert hit(Client(), "/first/") == "Bar"
    assert f"/admin/pages/{post.pk}/edit/" in served(editor, "/first/")


@project("wagtail", options=TRACK, **SITE)
def test_pages_that_show_one_image_are_all_stored_and_follow_its_changes(relay):
    from django.core.files.images import ImageFile
    from PIL import Image as Picture
    from wagtail.images.models import Image
    from wagtail.models import Collection

    from .wagtail_site.models import BlogPage

    wagtail_site.populate()
    Collection.add_root(name="Root")
    Picture.new("RGB", (40, 40)).save(content := io.BytesIO(), "PNG")
    image = Image.objects.create(title="A cup", file=ImageFile(content, name="cup.png"))
    BlogPage.picture = property(lambda page: Image.objects.get())
    use_template(
        "{% load wagtailimages_tags %}{% image page.picture width-20 %}"
        '{% srcset_image page.picture width-{5,10} sizes="1vw" %}'
    )
    for path in ("/first/", "/"):
        warm(Client(), path)
    for path in ("/first/", "/"):
        assert hit(Client(), path) == without_cache(Client(), path)
        assert 'alt="A cup"' in hit(Client(), path)

    image.title = "A pot"
    image.save()
    assert b'alt="A pot"' in Client().get("/").content

    key = image.renditions.get(filter_spec="width-20").get_cache_key()
    cache.delete(key)
    image.get_rendition("width-20")
    assert cache.get(key).width == 20  # One that came from the database is still kept.


def check_previews(template):
    post, editor = wagtail_site.populate().post, logged_in("editor", is_superuser=True)
    use_template(template)
    preview = f"/admin/pages/{post.pk}/edit/preview/"
    for draft in ("First draft", "Second draft"):
        assert editor.post(preview, {"title": "First post", "slug": "first", "body": draft}).json()["is_valid"]
        assert editor.get(preview).content.decode() == draft
        assert Client().get("/first/").content == b"Green tea"


FRAGMENT = "{% load resicache %}{% cache 60 body page.pk %}{{ page.body }}{% endcache %}"


@project("wagtail", options=TRACK, **SITE)
def test_a_fragment_shows_each_draft_in_its_preview_and_nowhere_else(relay):
    check_previews(FRAGMENT)


@project("wagtail", options=TRACK, **SITE)
def test_a_fragment_that_has_no_request_passes_the_cache_by_in_a_preview(relay):
    from .wagtail_site.models import Post

    Post.as_block = lambda page: engines["django"].from_string(FRAGMENT).render({"page": page})
    check_previews("{{ page.as_block }}")


@project("wagtail", options=TRACK, **SITE)
def test_a_row_with_a_stream_field_is_compared_by_its_blocks(relay):
    from django_resicache._pages.request.attribute_values import digest_of_value

    from .wagtail_site.models import Story

    wagtail_site.populate().home.add_child(instance=Story(title="Tale", intro="Once", parts=[("text", "a")]))
    *_, assigned, replaced, edited = rows = [Story.objects.get() for _ in range(5)]
    assigned.parts = [("text", "b")]
    replaced.parts[0] = ("text", "c")
    edited.parts[0].value = "d"
    digests = [digest_of_value(row) for row in rows]
    assert [digests.index(one) for one in digests] == [0, 0, 2, 3, 4]
    assigned.parts[0].value = "e"
    assert assigned.parts.raw_data[0]["value"] == "e"  # Had the digest asked for this, it would still be "b".


@project("wagtail", options=TRACK, **SITE)
def test_nested_blocks_that_have_been_shown_are_compared(relay):
    from wagtail import blocks

    from django_resicache._pages.request.attribute_values import digest_of_value

    texts = blocks.ListBlock(blocks.StructBlock([("text", blocks.RichTextBlock())]))
    outer = blocks.StreamBlock([("inner", blocks.StreamBlock([("texts", texts)]))])

    def shown(text):
        stream = outer.to_python([{"type": "inner", "value": [{"type": "texts", "value": [{"text": text}]}]}])
        assert text in str(stream)
        return digest_of_value(stream)

    assert shown("one") == shown("one") != shown("two")


@project("wagtail", options=TRACK, **SITE)
def test_only_the_names_of_site_settings_are_left_uncompared(relay):
    from django_resicache._pages.request.bookkeeping import is_bookkeeping

    from .wagtail_site.models import Contact

    assert is_bookkeeping(Contact.get_cache_attr_name())
    assert not is_bookkeeping("_shop.country")


@project("wagtail", options=TRACK, **SITE)
def test_what_wagtail_keeps_on_the_request_costs_a_fragment_no_hit(relay):
    """The fragment's tag names no page, so the second page shows the first one's title if it finds that fragment."""
    wagtail_site.populate()
    use_template("{% load resicache %}{% cache 60 title %}{{ page.title }}{% endcache %}")
    warm(Client(), "/first/")
    assert Client().get("/").text == "First post"
