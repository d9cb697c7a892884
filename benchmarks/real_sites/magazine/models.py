# ruff: noqa: DJ008
from django.core.paginator import Paginator
from django.db import models
from wagtail import blocks
from wagtail.contrib.settings.models import BaseSiteSetting, register_setting
from wagtail.fields import RichTextField, StreamField
from wagtail.models import Page
from wagtail.snippets.models import register_snippet


@register_setting
class Footer(BaseSiteSetting):
    text = RichTextField()


@register_snippet
class Author(models.Model):
    name = models.CharField(max_length=100)


class Article(Page):
    date = models.DateField()
    intro = models.CharField(max_length=250)
    author = models.ForeignKey(Author, on_delete=models.PROTECT)
    body = StreamField(
        [("heading", blocks.CharBlock()), ("text", blocks.RichTextBlock()), ("related", blocks.PageChooserBlock())]
    )


class Section(Page):
    intro = RichTextField()

    def get_context(self, request, *args, **kwargs):
        articles = Paginator(Article.objects.child_of(self).live().order_by("-date"), 10)
        return super().get_context(request, *args, **kwargs) | {"articles": articles.get_page(request.GET.get("page"))}


class Home(Page):
    intro = RichTextField()

    template = "magazine/section.html"

    def get_context(self, request, *args, **kwargs):
        return super().get_context(request, *args, **kwargs) | {
            "articles": Article.objects.live().order_by("-date")[:5]
        }
