from django.contrib import messages
from django.core.cache import cache
from django.db.models import F
from django.http import JsonResponse
from django.shortcuts import aget_object_or_404, get_object_or_404, redirect, render
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_POST

from django_resicache.decorators import cache_page

from . import rankings, reports
from .forms import PriceForm
from .models import Product


def catalog(request):
    """The middleware caches it. Visitors share one copy, with their own name, basket, token and nonce filled in."""
    return render(request, "shop/catalog.html", {"products": Product.objects.order_by("category", "name")})


@require_POST
def buy(request, slug):
    """The cached catalog's forms post here, and Django checks their CSRF token as usual."""
    bought = get_object_or_404(Product, slug=slug)
    Product.objects.filter(pk=bought.pk).update(sold=F("sold") + 1)
    request.session["basket"] = [*request.session.get("basket", []), bought.name]
    messages.success(request, f"{bought.name} is in your basket.")
    return redirect("catalog")


@cache_page(300, ignore_params=["utm_*"])
async def product(request, slug):
    """A view with a decorator has its own options, and the middleware leaves it alone."""
    return render(request, "shop/product.html", {"product": await aget_object_or_404(Product, slug=slug)})


def details(request, slug):
    """A common mistake, for the dashboard to find: a response that sets a cookie is never stored."""
    response = render(request, "shop/product.html", {"product": get_object_or_404(Product, slug=slug)})
    response.set_cookie("history", slug)
    return response


@csrf_exempt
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


@csrf_exempt
@require_POST
def rebuild_report(request, category):
    """A plain `set`, which outranks any load or task that is under way."""
    sales = reports.sales(category)
    cache.set(f"report:{category}", sales, reports.TIMEOUT)
    return JsonResponse(sales)


def counters(request):
    return JsonResponse(cache.counters())
