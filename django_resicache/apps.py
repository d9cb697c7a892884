import sys
from importlib import import_module

from django.apps import AppConfig


class ResiCacheConfig(AppConfig):
    name = "django_resicache"
    verbose_name = "ResiCache"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        import_module("django_resicache.checks")
        import_module("django_resicache._runtime.transactions")  # To see each connection from its start.
        if "celery" in sys.modules:  # A worker that doesn't use autodiscovery must know our tasks too.
            import_module("django_resicache.tasks")
