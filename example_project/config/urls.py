from django.urls import path
from shop import views

urlpatterns = [
    path("", views.catalog),
    path("products/<slug:slug>/", views.product, name="product"),
    path("products/<slug:slug>/price/", views.set_price),
    path("bestsellers/<slug:category>/", views.bestsellers),
    path("reports/<slug:category>/", views.report, name="report"),
    path("reports/<slug:category>/rebuild/", views.rebuild_report),
    path("counters/", views.counters),
]
