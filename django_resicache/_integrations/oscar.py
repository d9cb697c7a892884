"""Lets Oscar's `{% render_product %}` have holes. It returns a template's text as it is."""

from django_resicache._core import extensions

extensions.passing_modules.add("oscar.templatetags.product_tags")
extensions.request_bookkeeping.append("basket_cache")  # The basket follows from the user and a cookie.
