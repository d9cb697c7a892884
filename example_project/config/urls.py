from django.contrib.auth.views import LoginView, LogoutView
from django.urls import path
from shop import api, views

urlpatterns = [
    path("", views.catalog, name="catalog"),
    path("login/", LoginView.as_view(), name="login"),
    path("logout/", LogoutView.as_view(), name="logout"),
    path("products/<slug:slug>/buy/", views.buy, name="buy"),
    path("products/<slug:slug>/", views.product, name="product"),
    path("products/<slug:slug>/price/", views.set_price),
    path("bestsellers/<slug:category>/", views.bestsellers),
    path("reports/<slug:category>/", views.report, name="report"),
    path("reports/<slug:category>/rebuild/", views.rebuild_report),
    path("api/products/<int:pk>/", api.product),
    path("api/products/<int:pk>/viewed/", api.viewed),
    path("api/products/<slug:slug>/", api.product),
    path("api/categories/<slug:category>/discount/", api.discount),
    path("counters/", views.counters),
]
