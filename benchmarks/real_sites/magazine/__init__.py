"""A Wagtail site of 200 pages, built as Wagtail's tutorial builds one. It knows nothing of the cache."""

from datetime import date, timedelta

from tests.neighbours import wagtail_site
from tests.neighbours.project import templates

SECTIONS = ("News", "Guides", "Recipes", "Places", "People", "Reviews")
ARTICLES = 193
PARAGRAPH = "Leaves are picked in spring, withered in the shade and rolled by hand before they are dried. " * 4

SETTINGS = wagtail_site.SETTINGS | {
    "apps": [__name__, "wagtail.contrib.settings", "wagtail.contrib.redirects", *wagtail_site.SETTINGS["apps"][1:]],
    "MIDDLEWARE": [*wagtail_site.SETTINGS["MIDDLEWARE"], "wagtail.contrib.redirects.middleware.RedirectMiddleware"],
    "TEMPLATES": templates("wagtail.contrib.settings.context_processors.settings"),
}


def populate():
    """Gives the pages' paths: the home page, the sections, then the articles."""
    from wagtail.models import Locale, Page, Site

    from .models import Article, Author, Footer, Home, Section

    Locale.objects.create(language_code="en")
    home = Page.add_root(title="Root", slug="root").add_child(instance=Home(title="Home", intro=PARAGRAPH))
    site = Site.objects.create(hostname="testserver", site_name="Tea notes", root_page=home, is_default_site=True)
    Footer.objects.create(site=site, text="<p>Written in Leeds since 2020.</p>")
    authors = [Author.objects.create(name=name) for name in ("Ann", "Bob", "Eve")]
    sections = [home.add_child(instance=Section(title=name, intro=PARAGRAPH, show_in_menus=True)) for name in SECTIONS]
    pages = [home, *sections]
    for number in range(ARTICLES):
        article = Article(
            title=_title(number, edition=0),
            slug=f"article-{number}",
            date=date(2024, 1, 1) + timedelta(days=number),
            intro=PARAGRAPH[:92],
            author=authors[number % len(authors)],
            body=_body(linked=pages[-1], related=pages[-2]),
        )
        pages.append(sections[number % len(sections)].add_child(instance=article))
    return [page.url for page in pages]


def publish(number, edition, committed):
    """As Wagtail's edit view does: save a revision, publish it, and run the hooks."""
    from django.db import transaction
    from wagtail import hooks

    from .models import Article

    article = Article.objects.get(slug=f"article-{number}")
    article.title = _title(number, edition)
    revision = article.save_revision(log_action=True)
    with transaction.atomic():
        transaction.on_commit(committed)
        revision.publish()
    for hook in hooks.get_hooks("after_edit_page"):
        hook(None, article)


def _title(number, edition):
    return f"Article {number}, edition {edition}"


def _body(linked, related):
    from wagtail.rich_text import RichText

    link = f'<a linktype="page" id="{linked.pk}">an earlier page</a>'
    return [
        ("text", RichText(f"<p>{PARAGRAPH}</p><p>See {link}.</p>")),
        ("heading", "In more detail"),
        ("text", RichText(f"<p>{PARAGRAPH}</p>" * 3)),
        ("related", related),
    ]
