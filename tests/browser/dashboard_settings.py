"""The shop under a policy that allows only its own files: nothing inline, and nothing from another host."""

from .settings import *  # noqa: F403
from .settings import MIDDLEWARE

MIDDLEWARE = [f"{__name__}.strict_policy", *MIDDLEWARE]
POLICY = "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; form-action 'self'"


def strict_policy(get_response):
    def middleware(request):
        response = get_response(request)
        if request.path.startswith("/admin/"):
            response["Content-Security-Policy"] = POLICY
        return response

    return middleware
