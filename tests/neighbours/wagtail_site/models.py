# ruff: noqa: DJ008
from django.db import models
from modelcluster.fields import ParentalKey
from wagtail import blocks
from wagtail.contrib.settings.models import BaseGenericSetting
from wagtail.fields import RichTextField, StreamField
from wagtail.models import Orderable, Page
from wagtail.snippets.models import register_snippet


@register_snippet
class Footer(models.Model):
    text = models.CharField(max_length=100)


class Contact(BaseGenericSetting):
    pass


class BlogPage(Page):
    class Meta:
        abstract = True

    def get_context(self, request, *args, **kwargs):
        return super().get_context(request, *args, **kwargs) | {"footer": Footer.objects.first}


class Home(BlogPage):
    template = "wagtail_site/page.html"


class Post(BlogPage):
    body = models.TextField(blank=True)

    template = "wagtail_site/page.html"
    content_panels = [*Page.content_panels, "body"]


class Story(BlogPage):
    intro = RichTextField()
    parts = StreamField([("text", blocks.CharBlock())])

    template = "wagtail_site/page.html"


class Link(Orderable):
    post = ParentalKey(Post, on_delete=models.CASCADE, related_name="links")
    label = models.CharField(max_length=100)
