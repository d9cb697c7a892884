from django.core.cache import cache
from django.http import Http404, JsonResponse
from django.shortcuts import render
from django.views.decorators.cache import cache_page
from django.views.decorators.http import require_POST

from . import reports
from .models import Product


@cache_page(60)
def catalog(request):
    """Django's own decorator. The backend has one request render the page again before it expires."""
    return render(request, "shop/catalog.html", {"products": Product.objects.order_by("category", "name")})


async def product(request, slug):
    """An async loader. The `None` of an unknown product is cached too, for NULL_TIMEOUT."""

    async def load():
        return await Product.objects.filter(slug=slug).values("name", "category", "price").afirst()

    if (found := await cache.aget_or_set(f"product:{slug}", load, 300)) is None:
        raise Http404
    return JsonResponse(found)


def report(request, category):
    """However many requests miss at once, one builds the report."""
    return JsonResponse(cache.get_or_set(f"report:{category}", lambda: reports.sales(category), reports.TIMEOUT))


@require_POST
def rebuild_report(request, category):
    """A plain `set`, which outranks any load or task that is under way."""
    sales = reports.sales(category)
    cache.set(f"report:{category}", sales, reports.TIMEOUT)
    return JsonResponse(sales)


def counters(request):
    return JsonResponse(cache.counters())
