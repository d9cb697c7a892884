from django.urls import include, path, re_path
from wagtail import urls, views

from django_resicache.decorators import cache_page

urlpatterns = [
    path("admin/", include("wagtail.admin.urls")),
    *(pattern for pattern in urls.urlpatterns if pattern.name != "wagtail_serve"),
    re_path(urls.serve_pattern, cache_page(600)(views.serve), name="wagtail_serve"),
]
