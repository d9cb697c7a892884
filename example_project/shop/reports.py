import logging
import time

from django.db.models import F, Sum

from .models import Product

logger = logging.getLogger(__name__)

TIMEOUT = 20


def sales(category):
    logger.info("Building the %s report", category)
    time.sleep(0.5)  # Stands for the years of orders that this database doesn't have.
    totals = Product.objects.filter(category=category).aggregate(
        units=Sum("sold", default=0), revenue=Sum(F("sold") * F("price"), default=0)
    )
    return {"category": category, **totals}
