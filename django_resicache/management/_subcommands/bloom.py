"""Build the models' Bloom filters, or show whether they are ready."""

from argparse import ArgumentParser
from typing import Any

from django.core.management import CommandError
from django.db import connections, models, router

from django_resicache._aliases import engine_of
from django_resicache._core.parsing import did_you_mean
from django_resicache._runtime.drivers import run as drive
from django_resicache.management._session import FOUND_PROBLEMS, MISCONFIGURED, Session
from django_resicache.models._bloom import upkeep
from django_resicache.models._rows.equality import is_exact
from django_resicache.models._tables import Table, registry


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("action", type=str.lower, choices=["rebuild", "status"])
    parser.add_argument("labels", nargs="*", metavar="app.Model", help="by default, every model that has a filter")
    parser.add_argument("--database", help="by default, the one that the model is written to")


def run(session: Session, *, action: str, labels: list[str], database: str | None, **_: Any) -> None:
    if database and database not in connections:
        raise CommandError(f"DATABASES has no alias {database!r}.", returncode=MISCONFIGURED)
    results = []
    for table in _tables(session, labels):
        alias, engine, label = (
            database or router.db_for_write(table.model),
            engine_of(table.alias),
            table.model._meta.label,
        )
        if not is_exact(table.pk, alias):
            raise CommandError(
                f"{label} can't use a filter: the database may take other spellings of its primary key as equal. "
                "Remove bloom= from its manager.",
                returncode=MISCONFIGURED,
            )
        count = models.QuerySet(table.model, using=alias).count()
        if action == "rebuild":
            with session.progress(label, count) as advance:
                upkeep.rebuild(table, engine, alias, advance)
        ready = drive(upkeep.is_ready(table, engine, alias))
        assert table.bloom
        results.append(
            {
                "model": label,
                "database": alias,
                "ready": ready,
                "rows": count,
                "error_rate": round(table.bloom.error_rate(count), 4),
            }
        )
    if session.as_json:
        session.json(results)
    else:
        rows = [
            (
                r["model"],
                r["database"],
                "ready" if r["ready"] else 'answers "maybe"',
                r["rows"],
                f"{r['error_rate']:.2%}",
            )
            for r in results
        ]
        session.show(session.table(["Model", "Database", "Filter", "Rows", "Expected false positives"], rows))
    if not all(result["ready"] for result in results):
        raise CommandError("A filter is missing or incomplete. Run: resicache bloom rebuild", returncode=FOUND_PROBLEMS)


def _tables(session: Session, labels: list[str]) -> list[Table]:
    tables = [t for t in registry.tables.values() if t.bloom and (t.alias == session.alias or not session.alias_given)]
    known = [table.model._meta.label for table in tables]
    wanted = [label.strip().lower() for given in labels for label in given.split(",")]
    for label in set(wanted) - {label.lower() for label in known}:
        raise CommandError(
            f"{label!r} is not a model with bloom=.{did_you_mean(label, known)}", returncode=MISCONFIGURED
        )
    if not tables:
        raise CommandError("No model has a CachedManager with bloom=.", returncode=MISCONFIGURED)
    return [table for table in tables if not wanted or table.model._meta.label_lower in wanted]
