"""Why a result was not stored. A code is what `Cache-Status` shows as `detail`, and the dashboard counts."""

from typing import NamedTuple

LARGEST_PAGE_MIB = 4  # Redis does nothing else while it sends a value.


class Reason(NamedTuple):
    code: str  # One of WORDING's.
    cause: str = ""  # The cookie, header, table or line of code, if that is known. Never a value.


# For each code: what happened, the same with its cause, and what the site can do, if anything.
WORDING: dict[str, tuple[str, str, str]] = {
    "cookie": ("sets a cookie", "sets the cookie `{}`", "Set it from a script or from another URL."),
    "session": ("changes the session", "", "Change it only when something has happened, such as a POST."),
    "new-cookie": (
        "reads a cookie that middleware then issues",
        "reads the cookie `{}`, which middleware then issues",
        "Issue it only when a visitor needs one.",
    ),
    "user": (
        "reads a logged-in user or their session",
        "reads a logged-in user or their session, at `{}`",
        "Move that part into {% uncached %}, or pass vary_on. Under the middleware, add a per_user rule.",
    ),
    "authorization": (
        "is asked for with `Authorization`",
        "",
        "Pass vary_on. If all who pass its access checks get the same page, use shared=True behind them.",
    ),
    "token": ("checks a token for itself", "", "Put cache_page on the class or its method, not around dispatch."),
    "vary-on": ("changes what vary_on returns", "", ""),
    "csrf-token": (
        "uses a CSRF token that is no hole",
        "",
        "Use {% csrf_token %} in a template that the view renders.",
    ),
    "csrf-cookie": (
        "reads the CSRF cookie, as `@csrf_protect` does",
        "reads the CSRF cookie `{}`, as `@csrf_protect` does",
        "Where CsrfViewMiddleware covers the view, remove that decorator or read. "
        "If the view is not yours, as with Django's password reset, set it to False in RESICACHE_PAGES.",
    ),
    "csp-nonce": ("uses a CSP nonce that is no hole", "", "Use {{ csp_nonce }} in a template that the view renders."),
    "holes": ("streams or compresses a hole", "", "Leave compression to GZipMiddleware."),
    "outer-block": ("adds to a block of the page around it", "", "Move that addition out of the fragment."),
    "preview": ("is part of a preview", "", ""),
    "messages": ("has a message to show", "", ""),
    "whole-request": (
        "reads all of the headers or cookies",
        "`{}` reads all of the headers or cookies",
        "Read single items by name.",
    ),
    "vary": (
        "has a `Vary` that can't be followed, or too many variants",
        "has a `Vary: {}` that can't be followed",
        "Set `Vary` in the view or inside cache_page, and read fewer headers and cookies.",
    ),
    "database-write": ("writes to the database", "writes to the table `{}`", "Write from a POST, or from a script."),
    "cache-write": ("writes to a cache", "writes to a cache, at `{}`", "Use get_or_set, which is no write."),
    "mail": ("sends mail", "sends mail, at `{}`", ""),
    "task": ("queues a task", "queues a task, at `{}`", "Queue it from a POST, or from a script."),
    "service": (
        "gets data from another service, process or thread",
        "gets data from another service, process or thread, at `{}`",
        "Put that call in a @cached function, whose timeout says how old its answer may be.",
    ),
    "admin": ("is part of the admin", "", ""),
    "cache-page": ("calls a view that has its own cache_page", "", ""),
    "no-template": ("renders no template and reads no tracked table", "", ""),
    "unstable": (
        "is not known to be the same for each visitor",
        "is not known to be the same for each visitor, because {}",
        "A page is stored at its second equal render, so a hit needs two requests before it. "
        "If it differs with no write in between, move what is random into {% uncached %}.",
    ),
    "cache-control": ("asks not to be cached", "sends `Cache-Control: {}`", ""),
    "status": ("does not answer 200", "answers {}", ""),
    "streaming": ("streams its response", "", ""),
    "too-large": (f"is too large: the limit is {LARGEST_PAGE_MIB} MiB", "", "Split it into smaller pages."),
    "budget": (
        "finds PAGE_BUDGET spent",
        "",
        "Raise it, or list in ignore_params any parameters that don't change the page.",
    ),
    "method": ("is asked for with HEAD", "", ""),
    "body": ("is asked for with a body", "", ""),
    "attributes": ("has a property on its response that raises", "", "Fix that property."),
    "request-attribute": (
        "leaves an object or a private attribute on the request for middleware",
        "leaves `request.{}` for middleware, which a hit would lack",
        "A hit restores plain data, such as a string or a short list, if its name starts with no underscore.",
    ),
    "privacy-unknown": ("has a request or a session whose reads can't be seen", "", "Use Django's own classes."),
    "protect-off": ("is on an alias with PROTECT off", "", "Turn PROTECT on."),
    "failed": ("raises", "raises `{}`", ""),
    "private": ("has a result that is for one caller alone", "", ""),
    "timeout": ("has a timeout of 0", "", ""),
    "unserializable": ("has a result that can't be serialized", "", "The log has the error."),
    "recursion": ("is asked for by its own loader", "", ""),
    "transaction": (
        "may have read uncommitted or outdated rows",
        "may have read uncommitted or outdated rows, because {}",
        "Call it outside the transaction.",
    ),
    "marked": ("loads while a write is being committed", "loads while a write to {} is being committed", ""),
    "too-young": (
        "reads rows that are not known to be the latest, as from a replica or a snapshot",
        "reads rows of {} that are not known to be the latest, as from a replica or a snapshot",
        "",
    ),
    "too-many": ("reads more than can be tracked", "reads too many {} to be tracked", "Cache smaller parts."),
    "unknown-source": ("reads from a source that can't be identified", "can't be tracked, because {}", ""),
    "context": (
        "reads context that is not known to be its caller's",
        "reads `{}`, which is not known to be its caller's",
        "",
    ),
    "expired": ("uses a value that expires before the load ends", "", ""),
    "restart": ("ran while Redis was being swept after a restart", "", "That ends by itself."),
    "overtaken": (
        "is invalidated, or lost by Redis, while it loads",
        "uses {}, which is invalidated, or lost by Redis, while it loads",
        "The next load that is not disturbed is stored.",
    ),
    "busy": (
        "is gone before its first hit, again and again",
        "",
        "See what invalidated it, and whether Redis evicts keys.",
    ),
    "untracked": (
        "uses a result that was not stored",
        "uses a result that was not stored, from {}",
        "See why the cached calls inside it, or in earlier middleware, are not stored.",
    ),
    "dry-run": ("was only being explained", "", ""),
    "outage": ("ran while Redis was away", "", "Run resicache doctor if that goes on."),
    "refused": (
        "ran while Redis was refusing commands",
        "ran while Redis was refusing commands, because {}",
        "Run resicache doctor if that goes on.",
    ),
}

OF_REDIS = ("outage", "refused", "restart")  # These say nothing about the site's code.

# Each of these means that a load lacks a token for something that it read. It takes no more tokens after that.
LACKS_A_TOKEN = frozenset(
    {"budget", "busy", "context", "marked", "outage", "overtaken", "protect-off", "recursion", "restart", "timeout"}
    | {"refused", "too-many", "unknown-source", "untracked"}
)

# Nobody wants such a response cached, as with the admin's pages, a file or a redirect.
_ON_PURPOSE = frozenset(
    {"admin", "body", "cache-control", "cache-page", "method", "no-template", "preview", "streaming", "timeout"}
)
_CLIENT_ERRORS = frozenset(("BadRequest", "Http404", "NotFound", "PermissionDenied", "Resolver404"))


def is_on_purpose(reason: Reason) -> bool:
    """Whether the call is never meant to be cached. It is then neither a hit nor a miss."""
    if reason.code == "status":
        return reason.cause < "500"
    return reason.code in _ON_PURPOSE or (reason.code == "failed" and reason.cause in _CLIENT_ERRORS)


def wording(reason: Reason) -> str:
    """Such as "sets the cookie `history`". A code from a later release is shown as it is."""
    plain, with_cause, _ = WORDING.get(reason.code, (reason.code, "", ""))
    return with_cause.format(reason.cause) if reason.cause and with_cause else plain


def remedy(reason: Reason) -> str:
    return WORDING.get(reason.code, ("", "", ""))[2]
