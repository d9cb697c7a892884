import logging
import threading
import time

from django.db.models import F

from django_resicache.decorators import cached

from .models import Product

logger = logging.getLogger(__name__)


@cached(10, early_expiration="background")
def bestsellers(category: str) -> list[dict]:
    """Slow and asked for all the time, so it is reloaded on a pool while requests get the stored list."""
    logger.info("Ranking %s on thread %s", category, threading.current_thread().name)
    time.sleep(0.5)  # Stands for a query over all orders.
    products = Product.objects.filter(category=category).order_by((F("sold") * F("price")).desc())
    return list(products.values("name", "price")[:3])
