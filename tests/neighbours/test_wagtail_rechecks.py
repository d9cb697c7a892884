"""After an edit in Wagtail's admin, the pages that it didn't change are re-checked, and not rendered again."""

import io

from django.test import Client

from . import wagtail_site
from .project import project
from .test_tracking import TRACK
from .test_wagtail import SITE, logged_in, use_template, warm, without_cache

ORDINARY = """{% load wagtailcore_tags wagtailimages_tags wagtailuserbar %}{% wagtail_site as site %}
{{ page.title }} {% fullpageurl page %} {% wagtailuserbar %} {% now "Y" %} {% image page.picture width-20 %}
{% for item in site.root_page.get_children.live.in_menu %}{% pageurl item %} {{ item.title }}{% endfor %}
{% for item in page.get_ancestors %}{{ item.specific_deferred.title }}{% endfor %}
{{ page.body }} {{ page.first_published_at }} {{ footer.text }}
{% for child in page.get_children.live.public.specific %}{{ child.url }} {{ child.title }}{% endfor %}"""


class Blog:
    """The home page, and a section with a few posts."""

    def __init__(self, template):
        from wagtail.models import Page

        from .wagtail_site.models import Home, Post

        self.home = wagtail_site.populate().home
        self.section = self.home.add_child(instance=Home(title="Posts", slug="posts", show_in_menus=True))
        self.posts = [self.section.add_child(instance=Post(title=f"Post {n}", slug=f"p{n}")) for n in range(4)]
        for page in Page.objects.filter(depth__gt=1).specific():
            page.save_revision().publish()
        self.paths = ["/", "/first/", "/posts/", *(f"/posts/{post.slug}/" for post in self.posts)]
        self.editor = logged_in("editor", is_superuser=True)
        use_template(template)

    def send(self, path, **fields):
        assert self.editor.post(f"/admin/pages/{path}/", fields).status_code == 302

    def edit(self, page, **fields):
        self.send(f"{page.pk}/edit", **{"title": page.title, "slug": page.slug} | fields)

    def add_post(self, parent, slug):
        self.send(f"add/wagtail_site/post/{parent.pk}", title=slug, slug=slug, **PUBLISH)

    def after(self, edit):
        """The paths whose page changed, and those that were rendered. Every page must be what it is with no cache."""
        for path in self.paths:
            warm(Client(), path)
        before = {path: Client().get(path) for path in self.paths}
        assert all("; hit" in response["Cache-Status"] for response in before.values())
        edit()
        now = {path: Client().get(path) for path in self.paths}
        for path, response in now.items():
            assert response.content.decode() == without_cache(Client(), path), path
        changed = {path for path in self.paths if now[path].content != before[path].content}
        return changed, {path for path in self.paths if "; hit" not in now[path]["Cache-Status"]}


PUBLISH = {"action-publish": "1"}
NONE = set(), set()


def add_picture():
    from django.core.files.images import ImageFile
    from PIL import Image as Picture
    from wagtail.images.models import Image
    from wagtail.models import Collection

    from .wagtail_site.models import BlogPage

    Collection.add_root(name="Root")
    Picture.new("RGB", (40, 40)).save(content := io.BytesIO(), "PNG")
    Image.objects.create(title="A cup", file=ImageFile(content, name="cup.png"))
    BlogPage.picture = property(lambda page: Image.objects.get())


def only(*paths):
    return set(paths), set(paths)


@project("wagtail", options=TRACK, **SITE)
def test_a_draft_a_lock_a_new_article_and_a_sign_up_render_no_unchanged_page(relay):
    blog = Blog(ORDINARY)
    add_picture()
    # Before any draft: to publish one rounds `first_published_at` to milliseconds, and these pages read that.
    assert blog.after(lambda: blog.edit(blog.home, **PUBLISH)) == NONE
    for page in (blog.posts[0], blog.section, blog.home):
        assert blog.after(lambda page=page: blog.edit(page, title="A draft")) == NONE, page
        assert blog.after(lambda page=page: blog.send(f"{page.pk}/lock")) == NONE, page
    assert blog.after(lambda: logged_in("newcomer")) == NONE
    assert blog.after(lambda: blog.add_post(blog.section, "new")) == only("/posts/")
    assert blog.after(lambda: blog.edit(blog.posts[1], body="Oolong", **PUBLISH))[0] == {"/posts/p1/"}
    assert blog.after(lambda: blog.edit(blog.section, title="Notes", **PUBLISH)) == only(*blog.paths)


@project("wagtail", options=TRACK, **SITE)
def test_a_leaf_that_gets_its_first_child_lists_it(relay):
    """While it was a leaf, `get_children` made no query. So only `numchild` can tell."""
    blog = Blog("{% for child in page.get_children %}{{ child.title }}{% endfor %}")
    changed, rendered = blog.after(lambda: blog.add_post(blog.posts[0], "new"))
    assert changed == {"/posts/p0/"}
    assert rendered <= {"/posts/p0/", "/posts/"}  # The section has selected that row too.


@project("wagtail", options=TRACK, **SITE)
def test_a_page_that_shows_a_watched_column_changes_with_it(relay):
    blog = Blog("{{ page.draft_title }} {{ page.locked_by }} {{ page.get_children_count }}")
    assert blog.after(lambda: blog.edit(blog.posts[0], title="A draft"))[0] == {"/posts/p0/"}
    assert blog.after(lambda: blog.send(f"{blog.posts[1].pk}/lock"))[0] == {"/posts/p1/"}
    assert blog.after(lambda: blog.add_post(blog.section, "new"))[0] == {"/posts/"}


@project("wagtail", options=TRACK, **SITE)
def test_a_page_that_gives_its_dict_to_compiled_code_changes_with_a_watched_column(relay):
    from .wagtail_site.models import BlogPage

    # Like orjson, `dict.get` takes the value from the dict's memory, and calls no method of a subclass.
    BlogPage.exported = property(lambda page: dict.get(vars(page), "draft_title"))
    blog = Blog("{{ page.exported }}")
    assert blog.after(lambda: blog.edit(blog.posts[0], title="A draft"))[0] == {"/posts/p0/"}


@project("wagtail", options=TRACK, **SITE)
def test_a_new_text_renders_only_the_pages_that_show_it(relay):
    from .wagtail_site.models import Post, Story

    blog = Blog("{{ page.title }} {{ page.intro }} {{ page.parts }}")
    story = blog.home.add_child(instance=Story(title="Story", slug="story", intro="Old", parts=[("text", "Old")]))
    story.add_child(instance=Post(title="Below", slug="below"))
    blog.paths = ["/story/", "/story/below/"]

    def publish(**fields):
        page = Story.objects.get()
        for name, value in fields.items():
            setattr(page, name, value)
        page.save_revision().publish()

    assert blog.after(lambda: publish(intro="New")) == only("/story/")
    assert blog.after(lambda: publish(parts=[("text", "New")])) == only("/story/")


@project("wagtail", options=TRACK, **SITE)
def test_a_page_is_found_by_its_slug_only_while_it_has_it(relay):
    """A slug is not unique, but is followed as a key. So a draft elsewhere doesn't have its lookup run again."""
    from django.db import connection
    from django.test.utils import CaptureQueriesContext

    blog = Blog("{{ page.title }}")
    warm(Client(), "/posts/p0/")
    blog.edit(blog.posts[1], title="A draft")
    with CaptureQueriesContext(connection) as queries:
        assert "rechecked" in Client().get("/posts/p0/")["Cache-Status"]
    assert not [query for query in queries if '"slug" =' in query["sql"]]
    type(blog.posts[0]).objects.filter(title="Post 0").update(slug="moved")
    assert Client().get("/posts/p0/").status_code == 404


@project("wagtail", options=TRACK, **SITE)
def test_links_follow_a_home_page_whose_slug_is_saved(relay):
    blog = Blog("{{ page.url }}")
    blog.home.refresh_from_db()
    blog.home.slug = "start"
    blog.after(lambda: blog.home.save(update_fields=["slug", "url_path"]))
    assert Client().get("/first/").content == b"/first/"
