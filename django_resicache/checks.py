"""System checks. Each id has a heading in docs/checks.md."""

from collections.abc import Iterator

from django.core.checks import CheckMessage, Error, Tags, Warning, register
from django.core.exceptions import ImproperlyConfigured

from . import _aliases
from ._config.options import KNOWN
from ._core.parsing import did_you_mean
from ._runtime.celery.broker import Broker


@register(Tags.caches)
def check_caches(app_configs: object = None, **kwargs: object) -> list[CheckMessage]:
    """Check every alias that uses this backend."""
    return [message for alias in _aliases.ours() for message in check_alias(alias)]


def check_alias(alias: str) -> Iterator[CheckMessage]:
    """Check one alias's settings."""
    try:
        engine = _aliases.engine_of(alias)
        options = engine.runtime.options
    except ImproperlyConfigured as error:
        yield Error(str(error), hint="The options are listed in docs/options.md.", id="resicache.E001")
        return

    for name in options.unknown:
        yield Warning(
            f'{options.where}: unknown option "{name}".{did_you_mean(name, KNOWN)}',
            hint="If a custom serializer or connection factory reads it, silence this check.",
            id="resicache.W001",
        )
    if options.protect is None and not engine.protects:
        yield Warning(
            f"{options.where}: protection is off, because django-redis could not read our envelopes "
            "with this serializer or compressor. Pages, model rows and tagged values are not cached.",
            hint='Set "PROTECT": True once no django-redis process uses this cache.',
            id="resicache.W002",
        )
    try:
        engine.everything()
    except ImproperlyConfigured as error:
        yield Warning(str(error), hint="Until then, clear() refuses to run.", id="resicache.W003")
    except Exception:  # A tenant's key function may work only inside a request.
        pass
    if options.policy.early_expiration == "async":
        broker = Broker(options)
        broker.notice_current_app()
        try:
            broker.find_app()
        except ImproperlyConfigured as error:
            yield Warning(
                str(error), hint="Until then, entries are reloaded only inside their grace.", id="resicache.W004"
            )
