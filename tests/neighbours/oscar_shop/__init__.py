"""django-oscar as its manual sets it up, with its own templates. Use it as `@project("oscar", **SETTINGS)`."""

from decimal import Decimal
from importlib.util import find_spec

from tests.neighbours.project import APPS, MIDDLEWARE, templates

SETTINGS = {
    "HAYSTACK_CONNECTIONS": {"default": {"ENGINE": f"{__name__}.search.Engine"}},
    "MIDDLEWARE": [*MIDDLEWARE, "oscar.apps.basket.middleware.BasketMiddleware"],
    "ROOT_URLCONF": f"{__name__}.urls",
    "SITE_ID": 1,
    "TEMPLATES": templates(
        "django.template.context_processors.i18n",
        "oscar.apps.search.context_processors.search_form",
        "oscar.apps.checkout.context_processors.checkout",
        "oscar.apps.communication.notifications.context_processors.notifications",
        "oscar.core.context_processors.metadata",
    ),
}
if find_spec("oscar"):
    import oscar
    from oscar import defaults

    SETTINGS["apps"] = [*(app for app in oscar.INSTALLED_APPS if app not in APPS), "sorl.thumbnail"]
    SETTINGS |= {name: value for name, value in vars(defaults).items() if name.startswith("OSCAR_")}


def populate(count=20):
    """Gives the products, which /catalogue/ lists. The first costs 10.00, the next 11.00, and so on."""
    from django.core.files.storage import default_storage
    from oscar.apps.catalogue.models import Category, Product, ProductClass
    from oscar.apps.partner.models import Partner
    from PIL import Image

    Image.new("RGB", (40, 40)).save(default_storage.path("image_not_found.jpg"))
    kind, partner = ProductClass.objects.create(name="Tea"), Partner.objects.create(name="Farm")
    category = Category.add_root(name="Green")
    products = [Product.objects.create(title=f"Tea {number}", product_class=kind) for number in range(count)]
    for number, product in enumerate(products):
        product.categories.add(category)
        product.stockrecords.create(partner=partner, partner_sku=number, price=Decimal(10 + number), num_in_stock=5)
    return products
