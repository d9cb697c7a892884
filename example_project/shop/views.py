from django.core.cache import cache
from django.http import JsonResponse
from django.shortcuts import aget_object_or_404, get_object_or_404, render
from django.views.decorators.http import require_POST

from django_resicache.decorators import cache_page

from . import rankings, reports
from .forms import PriceForm
from .models import Product

TRACKING = ["utm_*", "gclid", "fbclid"]


@cache_page(60, ignore_params=TRACKING)
def catalog(request):
    """Visitors from every campaign share one copy."""
    return render(request, "shop/catalog.html", {"products": Product.objects.order_by("category", "name")})


@cache_page(60, ignore_params=TRACKING)
async def product(request, slug):
    return JsonResponse(await aget_object_or_404(Product.objects.values("name", "category", "price"), slug=slug))


@require_POST
def set_price(request, slug):
    """It says nothing to the cache. Whatever read this product is loaded again, and other products' pages stay."""
    form = PriceForm(request.POST, instance=get_object_or_404(Product, slug=slug))
    if not form.is_valid():
        return JsonResponse(form.errors, status=400)
    changed = form.save()
    return JsonResponse({"price": changed.price})


def bestsellers(request, category):
    return JsonResponse({"products": rankings.bestsellers(category)})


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
