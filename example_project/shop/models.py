from django.db import models

from django_resicache.models import CachedManager


class Product(models.Model):
    slug = models.SlugField(unique=True)
    name = models.CharField(max_length=100)
    category = models.SlugField()
    price = models.DecimalField(max_digits=8, decimal_places=2)
    sold = models.PositiveIntegerField(default=0)
    views = models.PositiveIntegerField(default=0)
    last_viewed = models.DateTimeField(null=True, blank=True)

    # Cache-aside is always there: a miss loads the row, and a write to rows that aren't named drops them all.
    objects = CachedManager(
        strategy="write-through",  # A saved row is cached again at once.
        lookups=["slug"],
        write_behind=["views", "last_viewed"],  # Never the price or the sales: Redis can lose these.
        bloom=True,
    )

    def __str__(self):
        return self.name
