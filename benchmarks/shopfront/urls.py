from django.core.cache import cache, caches
from django.http import JsonResponse
from django.urls import path
from django.views.decorators.cache import cache_page as djangos_cache_page
from shop import reports, views

from django_resicache.cache import ResiCache
from django_resicache.decorators import cache_page

reports.TIMEOUT = 3600  # Hits only: `benchmarks.stampede` measures expiry.
decorator = cache_page if isinstance(caches["default"], ResiCache) else djangos_cache_page


async def async_report(request, category):
    return JsonResponse(dict(await cache.aget(f"report:{category}")))  # The sync view has stored it. A miss fails.


urlpatterns = [
    path("", decorator(reports.TIMEOUT)(views.catalog)),
    path("reports/<slug:category>/", views.report, name="report"),
    path("async-reports/<slug:category>/", async_report),
    path("products/<slug:slug>/", views.product, name="product"),
]
