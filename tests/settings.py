from importlib.util import find_spec

SECRET_KEY = "for tests only"
USE_TZ = True
ALLOWED_HOSTS = ["*"]
INSTALLED_APPS = [
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django_resicache",
    "tests.counters",
    "tests.library",
    "tests.shop",
]
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
# The test apps have no migrations, so neither may the apps that they point to.
MIGRATION_MODULES = {"auth": None, "contenttypes": None}
DATABASES = {
    "default": {"ENGINE": "django.db.backends.sqlite3"},
    "second": {"ENGINE": "django.db.backends.sqlite3"},
    # A fixture starts the server, and says where it is, if any test asks for this alias.
    "postgres": {"ENGINE": "django.db.backends.postgresql", "NAME": "postgres", "TEST": {"DEPENDENCIES": []}},
}
if find_spec("MySQLdb"):  # Django imports every alias's driver. `make mariadb` installs this one.
    DATABASES["mariadb"] = {"ENGINE": "django.db.backends.mysql", "NAME": "site", "TEST": {"DEPENDENCIES": []}}
TEMPLATES = [{"BACKEND": "django.template.backends.django.DjangoTemplates"}]
# Fixtures put the real backend in, once they know their server's port.
CACHES = {"default": {"BACKEND": "django.core.cache.backends.dummy.DummyCache"}}
