"""An entry's tags, as the models, rows and tags that people know."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from django_resicache._functions.decorator import PREFIX as FUNCTION_PREFIX
from django_resicache._pages.keys import ALL_PAGES
from django_resicache._pages.keys import PREFIX as PAGE_PREFIX

from . import labels

_ALIAS = re.compile(r"(.*?)( \(alias [^()]*\))?", re.DOTALL)
_DATA = re.compile(r"data:.*:(?P<table>[^:]+):(?:(?P<kind>any|bulk|lookups)|(?P<column>[^:=]+)=(?P<value>[^:=]*))")
_NUMBER = re.compile(r"-?\d{1,20}")  # Any other value is a digest, or text that may be a secret.


@dataclass(frozen=True, slots=True)
class Dependency:
    """`label` is such as "shop.Product id=7", "shop.Product, any row" or "tag catalog"."""

    label: str
    is_valid: bool


class Wording:
    """Remembers each table's model, so make one for each report or listing."""

    def __init__(self) -> None:
        self._models: dict[str, str] = {}

    def dependencies(self, tags: Mapping[str, str]) -> list[Dependency]:
        """From a `Report`'s tags. Those that ended the entry come first."""
        is_valid: dict[str, bool] = {}
        for tag, state in tags.items():
            name, alias = _ALIAS.fullmatch(tag).groups("")  # type: ignore[union-attr]
            label, is_telling = self._label_of(name)
            if is_telling or state != "valid":
                is_valid[label + alias] = is_valid.get(label + alias, True) and state == "valid"
        found = [Dependency(label, stands) for label, stands in is_valid.items()]
        return sorted(found, key=lambda one: (one.is_valid, one.label))

    def _label_of(self, tag: str) -> tuple[str, bool]:
        """Also whether it is worth showing while it is valid. Nearly every entry has the others."""
        if data := _DATA.fullmatch(tag):
            model = self._model_of(data["table"].removesuffix("+ignored"))
            if data["kind"] == "any":
                return f"{model}, any row", True
            if data["kind"]:
                return f"{model}, a purge or a write to unknown rows", False
            if _NUMBER.fullmatch(data["value"]):
                return f"{model} {data['column']}={data['value']}", True
            return f"{model}, a row by {data['column']}", True
        if tag.startswith("data:") and tag.endswith(":*"):
            return "a migration, or a write to unknown tables", False
        if tag == ALL_PAGES:
            return "a purge of all pages", False
        if tag.startswith(PAGE_PREFIX):
            return "a purge of its URL", False
        if tag.startswith(FUNCTION_PREFIX):
            return "a function's invalidate()", False
        if tag.startswith("entry "):
            return tag, True
        label = labels.of_source(f"tag {tag}")
        return label, labels.is_telling(label)

    def _model_of(self, table: str) -> str:
        if table not in self._models:
            self._models[table] = labels.of_table(table).removeprefix("model ")
        return self._models[table]
