from config import urls
from django.urls import path
from shop import views

urlpatterns = [
    path("", views.catalog.__wrapped__),
    path("products/<slug:slug>/", views.product.__wrapped__),
    *urls.urlpatterns,
]
