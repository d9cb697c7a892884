"""The example shop, with views that django-redis can serve too. `benchmarks.site` runs it."""
