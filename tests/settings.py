SECRET_KEY = "for tests only"
USE_TZ = True
ALLOWED_HOSTS = ["*"]
INSTALLED_APPS = [
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django_resicache",
]
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3"}}
TEMPLATES = [{"BACKEND": "django.template.backends.django.DjangoTemplates"}]
# Fixtures put the real backend in, once they know their server's port.
CACHES = {"default": {"BACKEND": "django.core.cache.backends.dummy.DummyCache"}}
