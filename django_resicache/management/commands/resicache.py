import os
import sys
from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError
from collections.abc import Callable
from functools import partial
from typing import Any

from django.conf import settings
from django.core.cache import InvalidCacheKey
from django.core.exceptions import ImproperlyConfigured
from django.core.management import BaseCommand, CommandError
from django.db import Error as DatabaseError
from redis.exceptions import RedisError

from django_resicache._core import parsing
from django_resicache._core.parsing import did_you_mean
from django_resicache._ops.command import bloom, crawl, doctor, explain, flush, inspect, keys, names, purge, stats, top
from django_resicache._ops.command.terminal import MISCONFIGURED, UNREACHABLE, USAGE, Invocation
from django_resicache._redis.errors import is_misconfiguration

SUBCOMMANDS = {
    module.__name__.rpartition(".")[2]: module
    for module in (keys, inspect, stats, names, crawl, explain, top, purge, doctor, flush, bloom)
}


class Command(BaseCommand):
    help = "Inspect and operate the cache."
    requires_system_checks: list[str] = []  # It must run in an incident, whatever else is broken.

    def add_arguments(self, parser: ArgumentParser) -> None:
        _add_common(parser, None, False)
        subparsers = parser.add_subparsers(dest="subcommand", required=True)
        for name, module in SUBCOMMANDS.items():
            subparser = subparsers.add_parser(name, help=module.__doc__, description=module.__doc__)
            _add_common(subparser, SUPPRESS, SUPPRESS)
            # Django's own, which people type last.
            subparser.add_argument("--settings", "--pythonpath", default=SUPPRESS, help=SUPPRESS)
            subparser.add_argument("-v", "--verbosity", type=int, default=SUPPRESS, help=SUPPRESS)
            for flag in ("--traceback", "--no-color", "--force-color"):
                subparser.add_argument(flag, action="store_true", default=SUPPRESS, help=SUPPRESS)
            for parse in (parsing.count, parsing.deadline):
                subparser.register("type", parse, partial(_with_its_own_message, parse))
            module.add_arguments(subparser)

    def handle(self, *args: Any, subcommand: str, cache: str | None, json: bool, **options: Any) -> None:
        try:
            if cache is not None and cache not in settings.CACHES:
                raise ImproperlyConfigured(f"CACHES has no alias {cache!r}.{did_you_mean(cache, settings.CACHES)}")
            session = Invocation(self, cache, as_json=json, no_color=options["no_color"], unmask=options["unmask"])
            SUBCOMMANDS[subcommand].run(session, **options)
        except (ImproperlyConfigured, InvalidCacheKey) as error:
            raise CommandError(error, returncode=MISCONFIGURED) from error
        except (TypeError, ValueError) as error:  # A tag or a URL that the cache refuses.
            raise CommandError(error, returncode=USAGE) from error
        except BrokenPipeError:  # As after `| head`. Python would fail again when it flushes at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        except DatabaseError as error:
            raise CommandError(f"The database failed: {error}", returncode=UNREACHABLE) from error
        except RedisError as error:
            code = MISCONFIGURED if is_misconfiguration(error) else UNREACHABLE
            raise CommandError(f"Redis failed: {error}", returncode=code) from error


def _with_its_own_message(parse: Callable[[str], object], text: str) -> object:
    """For a ValueError, argparse would say only "invalid count value"."""
    try:
        return parse(text)
    except ValueError as error:
        raise ArgumentTypeError(error) from error


def _add_common(parser: ArgumentParser, alias: str | None, flag_default: object) -> None:
    """These may come before the subcommand or after it."""
    parser.add_argument("--cache", default=alias, metavar="ALIAS", help="the alias in CACHES")
    parser.add_argument("--json", default=flag_default, action="store_true", help="print JSON instead of a table")
    parser.add_argument("--unmask", default=flag_default, action="store_true", help="print session ids in full")
