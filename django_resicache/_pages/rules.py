"""The setting `RESICACHE_PAGES`, which configures the middleware for views that a site doesn't own."""

import fnmatch
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured

from django_resicache._core import parsing

SETTING = "RESICACHE_PAGES"
# Every other reason guards a visitor's privacy or the page's truth, so no rule may lift it.
ALLOWABLE = ("clock", "service", "no-template", "cache-write", "database-write", "task")


class Rule(NamedTuple):
    glob: str
    options: Mapping[str, Any] | None  # Parsed. None leaves its pages alone.

    @property
    def is_for_paths(self) -> bool:
        return "/" in self.glob

    def matches(self, view_name: str, paths: Iterable[str]) -> bool:
        if fnmatch.fnmatchcase(view_name, self.glob):
            return True
        # A visitor chooses the path, and must not get under "*:search" by putting a colon in it.
        is_for_names = ":" in self.glob and not self.is_for_paths
        return not is_for_names and any(fnmatch.fnmatchcase(path, self.glob) for path in paths)


def options_for(rules: Iterable[Rule], view_name: str, path_info: str) -> dict[str, Any] | None:
    """Each option from the first matching rule that sets it. None if any matching rule is False."""
    paths = {path_info, without_language(path_info)}
    found: dict[str, Any] = {}
    for rule in rules:
        if rule.matches(view_name, paths):
            if rule.options is None:
                return None
            found = {**rule.options, **found}
    return found


def without_language(path: str) -> str:
    prefix, _, rest = path.removeprefix("/").partition("/")
    languages = {settings.LANGUAGE_CODE.lower(), *(code.lower() for code, _ in settings.LANGUAGES)}
    return f"/{rest}" if prefix.lower() in languages else path


def from_settings() -> list[Rule]:
    """Raises ImproperlyConfigured if a rule is wrong."""
    rules, mistakes = read()
    if mistakes:
        raise ImproperlyConfigured(" ".join(mistakes))
    return rules


def read() -> tuple[list[Rule], list[str]]:
    """Gives the rules that are right, and a message for each of the others."""
    given = getattr(settings, SETTING, None) or {}
    if not isinstance(given, Mapping):
        return [], [f'{SETTING} must be a dict, such as {{"/live/*": False}}, not a {type(given).__name__}.']
    rules, mistakes = [], []
    for glob, options in given.items():
        try:
            rules.append(_rule(glob, options))
        except ValueError as error:
            mistakes.append(f"{where(glob)}: {error}")
    return rules, mistakes


def where(glob: object) -> str:
    """How messages name a rule."""
    return f'{SETTING}["{glob}"]' if isinstance(glob, str) else f"{SETTING}[{glob!r}]"


def _rule(given_glob: Any, given: Any) -> Rule:
    glob = _glob(given_glob)
    if not isinstance(given, Mapping):
        if given is not None and parsing.is_off(given):
            return Rule(glob, None)
        is_timeout = parsing.word(given).isdecimal()
        guess = f' Did you mean {{"timeout": {given}}}?' if is_timeout else ""
        raise ValueError(f"a rule must be False or a dict of options, not {given!r}.{guess}")
    options = dict(_option(name, value) for name, value in given.items())
    if "cache-write" in options.get("allow", ()) and "*" in glob and not glob.strip("/*:"):
        raise ValueError('allowing "cache-write" for every page would turn off every throttle. Name the views instead.')
    return Rule(glob, options)


def _glob(given: Any) -> str:
    glob = parsing.named("its key", given, parsing.text).strip()
    if "://" in glob:
        path = glob.partition("://")[2].partition("/")[2]
        raise ValueError(f'a path has no scheme or host. Did you mean "/{path}"?')
    if glob.startswith("^") or glob.endswith("$"):
        path = glob.strip("^$").removeprefix("/").replace(".*", "*")
        end = "" if glob.endswith(("$", "*")) else "*"
        raise ValueError(f'a key is a glob, and no regular expression. Did you mean "/{path}{end}"?')
    if "/" in glob and not glob.startswith(("/", "*")):
        raise ValueError(f'a path starts with "/". Did you mean "/{glob}"?')
    return glob


def _option(given_name: Any, value: Any) -> tuple[str, Any]:
    name = parsing.word(given_name).replace("-", "_")
    if name not in _PARSERS:
        raise ValueError(f'unknown option "{given_name}".{_choices(name, _PARSERS)}')
    parsed = parsing.named(name, value, _PARSERS[name])
    return name, _allowed(parsed) if name == "allow" else parsed


def _allowed(names: Iterable[str]) -> tuple[str, ...]:
    by_code = {parsing.word(name).replace("_", "-").replace(" ", "-"): name for name in names}
    for code, name in by_code.items():
        if code not in ALLOWABLE:
            raise ValueError(f'"{name}" can\'t be allowed.{_choices(code, ALLOWABLE)}')
    return tuple(sorted(by_code))


def _choices(name: str, known: Iterable[str]) -> str:
    return parsing.did_you_mean(name, known) or f" The choices are {', '.join(known)}."


def _timeout(value: Any) -> float | None:
    return None if value is None else parsing.seconds(value)


_PARSERS: dict[str, Callable[[Any], Any]] = {
    "timeout": _timeout,
    "browser_timeout": _timeout,
    "ignore_params": parsing.names,
    "per_user": parsing.flag,
    "allow": parsing.names,
}
