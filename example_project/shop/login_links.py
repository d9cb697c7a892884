"""The demo's way into the admin. Its user has no password, and a link stops working once it has been used."""

from django.contrib.auth import login
from django.contrib.auth.models import User
from django.contrib.auth.tokens import default_token_generator
from django.core.exceptions import PermissionDenied
from django.shortcuts import get_object_or_404, redirect
from django.urls import reverse

USERNAME = "demo"


def new():
    """Create the user, and give the link's path."""
    return reverse("login-link", args=[default_token_generator.make_token(User.objects.create_superuser(USERNAME))])


def log_in(request, token):
    user = get_object_or_404(User, username=USERNAME)
    if not default_token_generator.check_token(user, token):  # A token covers the time of the last login.
        raise PermissionDenied
    login(request, user)
    return redirect("admin:shop_product_changelist")
