"""Views that read single products through the model's cache."""

from decimal import Decimal
from functools import wraps

from django.db import connection
from django.db.models import F
from django.db.models.functions import Round
from django.http import JsonResponse
from django.utils import timezone
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_POST

from .models import Product


def counts_queries(view):
    """Adds an `X-Queries` header, to show which requests reach the database."""

    @wraps(view)
    def wrapper(request, **kwargs):
        queries = []

        def note(execute, sql, *args):
            queries.append(sql)
            return execute(sql, *args)

        with connection.execute_wrapper(note):
            response = view(request, **kwargs)
        response["X-Queries"] = len(queries)
        return response

    return wrapper


@counts_queries
def product(request, **lookup):
    """By `pk` or by `slug`."""
    try:
        found = Product.objects.get_cached(**lookup)
    except Product.DoesNotExist:
        return JsonResponse({"error": "No such product."}, status=404)
    return JsonResponse({"name": found.name, "price": found.price, "views": found.views})


@csrf_exempt
@require_POST
@counts_queries
def viewed(request, pk):
    if not Product.objects.in_bulk_cached([pk]):  # Or made-up ids could fill the queue.
        return JsonResponse({"error": "No such product."}, status=404)
    Product.objects.update_later(pk, views=F("views") + 1, last_viewed=timezone.now())
    return JsonResponse({})


@csrf_exempt
@require_POST
def discount(request, category):
    """It sends no signal, and is seen all the same. Each product is loaded again when it is next read."""
    changed = Product.objects.filter(category=category).update(price=Round(F("price") * Decimal("0.9"), 2))
    return JsonResponse({"changed": changed})
