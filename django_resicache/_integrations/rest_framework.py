"""REST framework wraps Django's request, and its views check access and choose a format before our decorator runs."""

from django_resicache._core import extensions

for check in ("perform_authentication", "check_permissions", "check_throttles"):
    extensions.access_checks.add(("rest_framework.views", check))

extensions.identity_properties.extend(("user", "auth", "successful_authenticator"))
extensions.negotiated_attributes.extend(("accepted_media_type", "version"))
extensions.request_bookkeeping.extend(("request", "parsed_accept_list", "force_auth_user", "force_auth_token"))
