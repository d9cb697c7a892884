"""Ends cached rows after `migrate` and `flush`, which change tables without the ORM."""

from typing import Any

from django.conf import settings
from django.db import connections
from django.db.backends.base.creation import TEST_DATABASE_PREFIX
from django.db.migrations import RunPython, RunSQL

from django_resicache._aliases import engine_for_feature
from django_resicache._backend.engine import Engine
from django_resicache._database import links
from django_resicache._database.commits import deliver_quietly
from django_resicache._runtime.drivers import run
from django_resicache.models._bloom import upkeep
from django_resicache.models._rows.invalidating import invalidation_for
from django_resicache.models._tables import Place, registry
from django_resicache.models._write_behind import owners

# As the settings gave them when the apps were loaded, before a test runner could change them.
_site_names = {alias: entry.get("NAME", "") for alias, entry in settings.DATABASES.items()}


def migrated(app_config: Any, using: str, plan: Any = None, **kwargs: Any) -> None:
    """Receives `post_migrate`. `manage.py flush` sends it with no plan."""
    links.forget()
    upkeep.forget_schemas()
    owners.forget_schemas()
    if plan == []:
        return
    ran_code = any(isinstance(step, RunSQL | RunPython) for migration, _ in plan or () for step in migration.operations)
    connection = connections[using]
    for table in registry.tables.values():
        if table.model._meta.app_label != app_config.label or not (engine := engine_for_feature(table.alias)):
            continue
        if is_unused_test_database(connection, engine):
            continue
        deliver_quietly(engine.runtime, invalidation_for(table, engine, Place.of(connection), None, None))
        if table.bloom and ran_code:
            run(upkeep.note_new_rows(table, engine, using, None))


def is_unused_test_database(connection: Any, engine: Engine) -> bool:
    """No site reads a test database. So until this process uses the cache, nobody needs to be told of a write."""
    counts = engine.runtime.events.counts
    return not (counts["hit"] or counts["miss"] or counts["bloom_built"]) and is_test_database(connection)


def is_test_database(connection: Any) -> bool:
    """Whether the alias has been pointed away from the site's database, at the one that Django makes for tests."""
    name, site_name = connection.settings_dict["NAME"], _site_names.get(connection.alias)
    if site_name is None or name == site_name:
        return False
    if connection.vendor == "sqlite" and connection.is_in_memory_db():
        return True
    return bool(name == (connection.settings_dict["TEST"]["NAME"] or f"{TEST_DATABASE_PREFIX}{site_name}"))
