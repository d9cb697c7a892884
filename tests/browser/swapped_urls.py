from config import urls
from django.urls import path
from shop import views

from django_resicache.decorators import cache_page

urlpatterns = [
    path("", cache_page(600)(views.catalog)),
    path("products/<slug:slug>/", views.product.__wrapped__),
    *urls.urlpatterns,
]
