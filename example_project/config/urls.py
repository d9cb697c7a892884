from django.contrib import admin
from django.contrib.auth.views import LoginView, LogoutView
from django.contrib.staticfiles.views import serve
from django.urls import path
from shop import api, login_links, views

urlpatterns = [
    path("", views.catalog, name="catalog"),
    path("login/", LoginView.as_view(), name="login"),
    path("logout/", LogoutView.as_view(), name="logout"),
    path("products/<slug:slug>/buy/", views.buy, name="buy"),
    path("products/<slug:slug>/", views.product, name="product"),
    path("products/<slug:slug>/price/", views.set_price),
    path("products/<slug:slug>/details/", views.details),
    path("bestsellers/<slug:category>/", views.bestsellers),
    path("reports/<slug:category>/", views.report, name="report"),
    path("reports/<slug:category>/rebuild/", views.rebuild_report),
    path("api/products/<int:pk>/", api.product),
    path("api/products/<int:pk>/viewed/", api.viewed),
    path("api/products/<slug:slug>/", api.product),
    path("api/categories/<slug:category>/discount/", api.discount),
    path("counters/", views.counters),
    path("admin/", admin.site.urls),
    path("login/<token>/", login_links.log_in, name="login-link"),
    path("static/<path:path>", serve, {"insecure": True}),  # DEBUG is off, so `runserver` would serve none.
]
