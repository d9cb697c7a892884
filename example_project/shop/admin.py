from django.contrib import admin

from .models import Product


@admin.register(Product)
class ProductAdmin(admin.ModelAdmin):
    """It says nothing to the cache, and each edit shows on the shop's next page."""

    list_display = ("name", "price", "sold")
    list_editable = ("price",)
    ordering = ("name",)
    readonly_fields = ("sold", "views", "last_viewed")
