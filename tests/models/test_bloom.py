"""A Bloom filter keeps unknown ids from the database, and never denies a committed row."""

import pytest
from django.core.management import CommandError
from django.db import connections, transaction
from django.test.utils import CaptureQueriesContext

from django_resicache._database import location
from django_resicache._models.bloom import rebuilding, upkeep
from django_resicache._models.bloom.bitmap import FilterShape
from django_resicache._models.cached_models import registry
from tests.counters.models import Ticket
from tests.models.helpers import unseen_sql
from tests.support.commands import resicache, resicache_json
from tests.support.outages import cut_off, recovers
from tests.support.postgres import elsewhere
from tests.support.rows import sql


@pytest.fixture(autouse=True)
def table(backend, database):
    Ticket.objects.bulk_create(Ticket(pk=pk) for pk in range(1001, 1021))
    return registry.tables[Ticket, "default"]


def filter_key(table, backend, database):
    connection = connections[database]
    schema = location.schema_holding(connection, table.name)
    return table.bloom_key_in(backend._engine, database, location.name_of(connection), schema)


def rebuild():
    return resicache_json("bloom", "rebuild", "counters.Ticket")


def assert_every_row_is_found():
    pks = set(Ticket.objects.values_list("pk", flat=True))
    assert set(Ticket.objects.in_bulk_cached(pks)) == pks


@pytest.mark.topologies("single", "cluster")
def test_unknown_ids_do_not_reach_the_database(database):
    rebuild()
    with CaptureQueriesContext(connections[database]) as queries:
        assert Ticket.objects.in_bulk_cached(range(300)) == {}
        with pytest.raises(Ticket.DoesNotExist):
            Ticket.objects.get_cached(pk=500)
    assert len(queries) == 0
    assert_every_row_is_found()


def test_denied_ids_leave_nothing_in_redis(server):
    rebuild()
    Ticket.objects.get_cached(pk=1001)
    before = set(server.client.keys())
    Ticket.objects.in_bulk_cached(range(50))
    with pytest.raises(Ticket.DoesNotExist):
        Ticket.objects.get_cached(pk=500)
    assert set(server.client.keys()) <= before


@pytest.mark.parametrize(
    "create",
    [
        lambda: Ticket.objects.create(),
        lambda: Ticket.objects.get_or_create(pk="7"),
        lambda: Ticket.objects.bulk_create([Ticket(), Ticket(pk=5000)]),
        lambda: Ticket.objects.bulk_create([Ticket(), Ticket(pk=1001)], ignore_conflicts=True),
        lambda: Ticket.objects.bulk_create([Ticket(pk=7), Ticket(pk=1001)], ignore_conflicts=True),
        lambda: Ticket.objects.filter(pk=1001).update(id=7),
    ],
    ids=["create", "get_or_create", "bulk", "conflicts without keys", "conflicts with keys", "new key"],
)
def test_a_new_row_is_found_at_once(create):
    rebuild()
    assert Ticket.objects.in_bulk_cached(range(100)) == {}
    create()
    assert_every_row_is_found()


def test_a_filter_that_was_evicted_denies_nothing(backend, server, database, table):
    rebuild()
    assert server.client.delete(filter_key(table, backend, database))
    Ticket.objects.create(pk=7)
    assert_every_row_is_found()


@pytest.mark.parametrize("evicted", [False, True])
def test_nothing_is_denied_during_or_after_a_rebuild(backend, server, database, table, monkeypatch, evicted):
    monkeypatch.setattr(rebuilding, "ROWS_PER_QUERY", 8)
    rebuild()
    behind_the_scan = iter(range(1, 10))

    def meanwhile(count):
        Ticket.objects.invalidate(1020)
        assert Ticket.objects.get_cached(pk=1020).pk == 1020
        if evicted:
            server.client.delete(filter_key(table, backend, database))
        Ticket.objects.create(pk=next(behind_the_scan))

    upkeep.rebuild(table, backend._engine, database, meanwhile)
    assert_every_row_is_found()


@pytest.mark.databases("postgres")
@pytest.mark.parametrize("remembered", [100, 1])
@pytest.mark.parametrize("rebuilds", [1, 2])
def test_rows_of_a_transaction_that_spans_rebuilds_are_found(database, monkeypatch, rebuilds, remembered):
    monkeypatch.setattr(upkeep, "MOST_REPEATED", remembered)
    with transaction.atomic(database):
        for pk in (1, 2, 3):
            Ticket.objects.create(pk=pk)
        for _ in range(rebuilds):
            elsewhere(rebuild).result(20)
    assert_every_row_is_found()


@pytest.mark.databases("default")
def test_a_row_created_in_an_outage_is_found_after_it(make_cache, relay):
    cache = make_cache("default", location=relay.url)
    rebuild()
    with cut_off(relay):
        Ticket.objects.create(pk=7)
        assert_every_row_is_found()
    recovers(cache)
    assert_every_row_is_found()


def test_processes_with_another_shape_share_the_filter(table, monkeypatch):
    rebuild()
    with monkeypatch.context() as patch:
        patch.setattr(table, "bloom", FilterShape.holding(50, 0.1))
        Ticket.objects.create(pk=7)
        assert Ticket.objects.get_cached(pk=7).pk == 7
        rebuild()
    Ticket.objects.create(pk=8)
    assert_every_row_is_found()


@pytest.mark.parametrize(
    "statement", ["INSERT INTO counters_ticket VALUES (7)", "UPDATE counters_ticket SET id = id + 50"]
)
def test_a_row_from_raw_sql_is_found(database, statement):
    rebuild()
    sql(database, statement)
    assert_every_row_is_found()


def test_raw_sql_that_creates_no_key_leaves_the_filter(database):
    rebuild()
    sql(database, "DELETE FROM counters_ticket WHERE id = 1001")
    assert "ready" in resicache("bloom", "status", "counters.ticket")


def test_another_programs_row_is_found_once_it_is_invalidated(database):
    rebuild()
    unseen_sql(database, "INSERT INTO counters_ticket (id) VALUES (7)")
    assert Ticket.objects.in_bulk_cached([7]) == {}
    Ticket.objects.invalidate(7)
    assert_every_row_is_found()


def test_the_command_says_whether_a_filter_is_ready(backend):
    assert [(row["model"], row["ready"], row["rows"]) for row in rebuild()] == [("counters.Ticket", True, 20)]
    assert "ready" in resicache("bloom", "status", "counters.ticket")
    backend.clear()
    with pytest.raises(CommandError, match="bloom rebuild"):
        resicache("bloom", "status", "counters.Ticket")
    with pytest.raises(CommandError, match=r"counters\.Ticket"):
        resicache("bloom", "rebuild", "counters.Tickt")
