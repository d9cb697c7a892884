from django.core.validators import MinValueValidator
from django.db import models
from django.urls import reverse

from django_resicache.models import CachedManager


class Product(models.Model):
    slug = models.SlugField(unique=True)
    name = models.CharField(max_length=100)
    category = models.SlugField()
    price = models.DecimalField(max_digits=8, decimal_places=2, validators=[MinValueValidator(0)])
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

    class Meta:
        # The validator covers the admin and forms. This covers `save()` and `update()` too.
        constraints = (models.CheckConstraint(condition=models.Q(price__gte=0), name="price_is_not_negative"),)

    def __str__(self):
        return self.name

    def get_absolute_url(self):
        return reverse("product", args=[self.slug])
