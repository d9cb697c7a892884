"""Whichever statement of ours fails, the site's own SQL does, returns and raises what it would without us."""

import sqlite3
import sys
import traceback
from collections import Counter
from contextlib import closing, contextmanager, nullcontext, suppress
from pathlib import Path

import pytest
from django.core.cache import caches
from django.db import DatabaseError, Error, IntegrityError, connections, transaction
from django.db.backends.signals import connection_created
from django.db.models import F
from django.http import HttpResponse

import django_resicache
from django_resicache._database import location, questions, schema
from django_resicache._database.undelivered import save_undelivered
from django_resicache._database.vendors import PostgreSQL
from django_resicache._delivery.invalidation import Invalidation
from django_resicache._models.write_behind import owners
from django_resicache._tracking import cached_tables
from django_resicache.cache import ResiCache
from django_resicache.decorators import cache_page, cached
from django_resicache.models import uncached_queries
from tests.library.models import Author
from tests.shop.models import Article, Product, Stock, Ticket
from tests.support.callers import runtime_of
from tests.support.rows import cached as cached_row
from tests.support.rows import queries, sql

PACKAGE = str(Path(django_resicache.__file__).parent)
SET_UPS = {"CachedManager": {}, "TRACK": {"TRACK": "__all__"}, "QUERIES": {"TRACK": "__all__", "QUERIES": "__all__"}}
MODELS = (Author, Product, Stock, Ticket, Article)

every_set_up = pytest.mark.parametrize("options", SET_UPS.values(), ids=SET_UPS)
postgres_only = pytest.mark.databases("postgres")


def forget_everything(database):
    """As in a process that has just started."""
    connections[database].close()
    for memory in (location._answers, location._names, cached_tables._places, owners._last_holders):
        memory.clear()
    questions.forget()
    schema.forget()


@pytest.fixture(autouse=True)
def _cold(database):
    forget_everything(database)
    yield
    forget_everything(database)


def is_ours(frame):
    """Whether the statement that has reached the driver was sent by our package, and not merely passed on by it."""
    if any(caller.f_code.co_name == "_on_postgresql" for caller, _ in traceback.walk_stack(frame)):
        return True  # A write of the site's, which we have rewritten.
    if frame.f_globals["__name__"] == "django.db.backends.mysql.base":
        frame = frame.f_back
    if frame.f_globals["__name__"] == "django.db.backends.utils":
        while frame.f_code.co_name != "_execute_with_wrappers":
            frame = frame.f_back
        while frame.f_globals["__name__"] == "django.db.backends.utils":
            frame = frame.f_back
    return frame.f_code.co_filename.startswith(PACKAGE)


@contextmanager
def failing(database, should_fail):
    """Gives the list of our statements. The server refuses those that `should_fail(use, text)` picks.

    `use` counts from 1 for each text. A statement's place among all of them may differ from one run to the next.
    """
    connection, seen = connections[database], []
    connection.ensure_connection()
    with closing(connection.create_cursor()) as cursor:
        cursor_class = type(cursor.cursor if connection.vendor == "mysql" else cursor)
    connection.close()
    execute = cursor_class.execute

    def intercept(cursor, statement, *args, **kwargs):
        if is_ours(sys._getframe(1)):
            seen.append(statement)
            if should_fail(seen.count(statement), statement):
                return execute(cursor, "SELECT no_such_column")
        return execute(cursor, statement, *args, **kwargs)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cursor_class, "execute", intercept)
        yield seen


def is_unprotected(statement):
    """Whether its failure takes the transaction along, and is raised."""
    return "SAVEPOINT" in statement and statement != f"RELEASE SAVEPOINT {questions._SAVEPOINT}"


def ranks():
    return list(Author.objects.order_by("pk").values_list("pk", "rank"))


def reads():
    product, stock, article = (cached_row(model, pk=1) for model in (Product, Stock, Article))
    tickets = [bool(cached_row(Ticket, pk=pk)) for pk in (1, 2, 3)]
    return ranks(), product.price, stock.count, article.title, tickets


def cached_price():
    return caches["default"].get_or_set("price", lambda: cached_row(Product, pk=1).price)


def writes(database, number):
    """Each kind of write, with a read after it. Gives all that the site sees."""
    seen = [Author.objects.create(pk=number).pk, Author.objects.filter(rank__lt=99).update(rank=F("rank") + 1)]
    seen += [Product.objects.filter(pk=1).update(price=number), Ticket.objects.create(pk=number).pk]
    seen += [
        Stock.objects.filter(pk=1).update(count=number),
        Article.objects.filter(pk=1).update(title=number, likes=1),
    ]
    transaction.on_commit(lambda: seen.append("committed"), database)
    seen.append(reads())
    sql(database, "UPDATE shop_product SET price = price + 10")
    with pytest.raises(IntegrityError), transaction.atomic(database):
        Author.objects.create(pk=number)
    seen += [Author.objects.filter(pk=number - 1).delete(), reads()]
    return seen


def in_transaction(database):
    with transaction.atomic(database):
        seen = writes(database, 2)
        if isinstance(caches["default"], ResiCache):  # As when Redis is away.
            save_undelivered(connections[database], runtime_of(caches["default"]), Invalidation.of(keys=[b"k"]))
    return seen


def autocommit(database):
    return reads(), writes(database, 2)


def visit(database, site, *, follows_tables, around=nullcontext):
    """Fill the tables and the cache, run the site from cold, and give what it saw and what it left."""

    def all_reads():
        return reads(), cached_price(), caches["default"].get_or_set("ranks", ranks) if follows_tables else ranks()

    for model in MODELS:
        sql(database, f"DELETE FROM {model._meta.db_table}")
        model.objects.create(pk=1)
    caches["default"].clear()
    all_reads()
    with around():
        forget_everything(database)
        seen = site(database), all_reads()
    forget_everything(database)
    with uncached_queries():
        rows = [list(model.objects.order_by("pk").values_list()) for model in MODELS]
    return seen, all_reads(), rows


@every_set_up
@pytest.mark.parametrize("site", [in_transaction, autocommit])
def test_the_site_is_unharmed_whichever_statement_of_ours_fails(make_cache, database, options, site):
    expected = visit(database, site, follows_tables=False)  # With Django's dummy cache.
    make_cache("default", **options)

    def statements_when(should_fail, why):
        sent = []

        @contextmanager
        def around():
            with failing(database, should_fail) as seen:
                yield
            sent.extend(seen)

        assert visit(database, site, follows_tables=bool(options), around=around) == expected, why
        return sent

    statements = statements_when(lambda use, text: False, "nothing fails")
    assert statements
    # Each text fails at its first use and at its last. A savepoint that can't be made has a test of its own.
    for chosen, uses in Counter(text for text in statements if not is_unprotected(text)).items():
        for failing_use in {1, uses}:
            statements_when(lambda use, text, wanted=(failing_use, chosen): (use, text) == wanted, chosen)
    statements_when(lambda use, text: "SAVEPOINT" not in text, "they all fail")


@postgres_only
def test_a_transaction_that_our_savepoint_has_spoiled_never_seems_to_commit(database):
    committed = []

    def view():
        with transaction.atomic(database):
            sql(database, "INSERT INTO library_genre (name) VALUES ('verse')")
            transaction.on_commit(lambda: committed.append(True), database)
            with suppress(DatabaseError):
                questions.ask(connections[database], "SELECT 1")

    with failing(database, lambda use, text: text.startswith("SAVEPOINT")), pytest.raises(Error):
        view()
    assert not committed


@every_set_up
def test_a_question_that_has_failed_is_not_asked_again_at_once(make_cache, database, options):
    make_cache("default", **options)
    with failing(database, lambda use, text: "SAVEPOINT" not in text) as seen:
        for _ in range(3):
            Product.objects.create()
    asked = [text for text in seen if "SAVEPOINT" not in text]
    assert asked
    assert len(asked) == len(set(asked))


@pytest.fixture
def hardened(database):
    """The connection has an ordinary role, which may not read two of the catalogue's tables."""
    settings = connections[database].settings_dict
    sql(database, "CREATE ROLE ordinary; GRANT ALL ON ALL TABLES IN SCHEMA public TO ordinary")
    sql(database, "REVOKE ALL ON pg_settings, pg_proc FROM PUBLIC")
    settings["OPTIONS"]["assume_role"] = "ordinary"
    forget_everything(database)
    yield
    del settings["OPTIONS"]["assume_role"]
    connections[database].close()
    sql(database, "GRANT SELECT ON pg_settings, pg_proc TO PUBLIC; GRANT UPDATE ON pg_settings TO PUBLIC")
    sql(database, "DROP OWNED BY ordinary; DROP ROLE ordinary")


@postgres_only
@every_set_up
@pytest.mark.parametrize("site", [in_transaction, autocommit])
def test_writes_are_kept_when_the_catalogue_is_revoked(make_cache, database, hardened, options, site):
    expected = visit(database, site, follows_tables=False)
    make_cache("default", **options)
    assert visit(database, site, follows_tables=bool(options)) == expected


@postgres_only
@every_set_up
def test_plain_tables_are_still_cached_when_the_catalogue_is_revoked(make_cache, database, hardened, options):
    make_cache("default", **options)
    Product.objects.create(pk=1)
    function = cached(60)(ranks)
    reads = [function, lambda: cached_row(Product, pk=1), *([Author.objects.count] if "QUERIES" in options else [])]
    for read in reads:
        read()
        with queries(database, 0):
            read()


@postgres_only
@every_set_up
def test_a_write_is_kept_when_our_question_meets_the_statement_timeout(make_cache, database, options, monkeypatch):
    make_cache("default", **options)
    monkeypatch.setattr(PostgreSQL, "links_sql", "SELECT pg_sleep(60)")  # As with a very large catalogue.
    with transaction.atomic(database):
        sql(database, "SET LOCAL statement_timeout = '1s'")
        pk = Product.objects.create().pk
    assert Product.objects.filter(pk=pk).exists()


@postgres_only
@every_set_up
def test_the_site_may_still_choose_its_isolation_level_after_a_hit(make_cache, database, options):
    make_cache("default", **options)
    Product.objects.create(pk=1)
    cached_row(Product, pk=1)
    forget_everything(database)
    with transaction.atomic(database):
        cached_row(Product, pk=1)
        sql(database, "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE")


@postgres_only
@every_set_up
def test_a_loader_may_lock_a_table_and_then_choose_its_isolation_level(make_cache, database, options):
    make_cache("default", **options)

    @cached(60)
    def report():
        with transaction.atomic(database):
            sql(database, "SET LOCAL lock_timeout = '30s'")
            sql(database, "LOCK TABLE library_author IN SHARE MODE")
            sql(database, "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE")
            return ranks()

    assert report() == []


@postgres_only
def test_nothing_is_asked_in_a_failed_transaction_or_during_a_copy(database):
    connection = connections[database]
    with connection.cursor() as cursor, cursor.copy("COPY library_genre (name) FROM STDIN") as copy:
        assert questions.ask(connection, "SELECT 1") is None
        copy.write_row(["verse"])
    with connection.connection.pipeline():
        assert questions.ask(connection, "SELECT 1") is None
    with transaction.atomic(database):
        with pytest.raises(DatabaseError):
            sql(database, "SELECT 1 / 0")
        assert questions.ask(connection, "SELECT 1") is None
    assert questions.ask(connection, "SELECT count(*) FROM library_genre") == [(1,)]


@postgres_only
def test_no_older_value_hides_an_error_that_has_cost_the_transaction_its_writes(make_cache, database):
    make_cache("default", VERIFY=1)
    divisors = iter([1, 0, 0])

    @cached(60)
    def share():
        sql(database, f"SELECT 1 / {next(divisors)}")
        return "first"

    assert share() == "first"
    with transaction.atomic(database):
        Author.objects.create()
        with pytest.raises(DatabaseError):
            share()
    assert share() == "first"  # Here nothing is lost.


@pytest.mark.databases("default")
@pytest.mark.parametrize("journal", ["wal", "delete"])
@every_set_up
def test_a_sqlite_transaction_that_begins_with_a_write_waits_for_the_lock(
    make_cache, database, options, journal, tmp_path, rf
):
    """SQLite lets a transaction wait for the write lock only if it has not read, not even the catalogue."""
    make_cache("default", **options)
    in_memory = connections[database]
    in_memory.ensure_connection()
    other = sqlite3.connect(tmp_path / "db", isolation_level=None)
    in_memory.connection.backup(other)
    other.execute(f"PRAGMA journal_mode = {journal}")
    in_file = in_memory.copy()
    in_file.settings_dict["NAME"] = tmp_path / "db"

    def let_the_other_commit(statement):
        if statement.startswith("INSERT") and other.in_transaction:
            other.execute("COMMIT")  # If we have read, this is refused, or it outdates our snapshot.

    @cache_page(60)
    def view(request):
        with transaction.atomic(database):
            return HttpResponse(Author.objects.create(pk=1).pk)

    connections[database] = in_file
    try:
        in_file.ensure_connection()
        other.executescript("PRAGMA busy_timeout = 0; BEGIN IMMEDIATE; INSERT INTO library_genre (name) VALUES ('')")
        in_file.connection.set_trace_callback(let_the_other_commit)
        assert view(rf.get("/")).content == b"1"
    finally:
        connections[database] = in_memory
        in_file.close()
        other.close()


@pytest.mark.databases("mariadb")
@pytest.mark.parametrize("use", ["USE {}", "use `{}`;"])
def test_a_write_after_use_reaches_readers_though_the_database_does_not_say_its_name(make_cache, database, use):
    make_cache("default", TRACK="__all__")
    connection, function = connections[database], cached(ranks)
    Author.objects.create(pk=1, rank=1)
    Product.objects.create(pk=1, price=1)
    assert (function(), cached_row(Product, pk=1).price) == ([(1, 1)], 1)
    name = connection.settings_dict["NAME"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(connection.settings_dict, "NAME", "information_schema")
        with failing(database, lambda use, text: location.is_own_question(text)) as seen:
            sql(database, use.format(name))
            Author.objects.update(rank=2)
            Product.objects.filter(pk=1).update(price=2)
    assert any(map(location.is_own_question, seen))
    forget_everything(database)
    assert (function(), cached_row(Product, pk=1).price) == ([(1, 2)], 2)


@contextmanager
def through_a_pooler(database):
    """A new process, whose settings have a pooler's alias in place of the database's name."""
    connection = connections[database]
    params = connection.get_connection_params()
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(connection.settings_dict, "NAME", "pooled")
        patch.setattr(connection, "get_connection_params", params.copy)
        forget_everything(database)
        yield
    forget_everything(database)


def in_pipeline(database):
    connections[database].ensure_connection()
    return connections[database].connection.pipeline()


SILENCES = {
    "its place is refused": lambda database: failing(database, lambda use, text: location.is_own_question(text)),
    "its name is refused": lambda database: failing(database, lambda use, text: "current_catalog" in text),
    "nothing can be asked": in_pipeline,
}


@postgres_only
@pytest.mark.parametrize("silence", SILENCES)
def test_a_write_through_a_poolers_alias_reaches_readers_though_a_question_fails(make_cache, database, silence):
    make_cache("default", TRACK="__all__")
    function = cached(ranks)
    Author.objects.create(pk=1, rank=1)
    Product.objects.create(pk=1, price=1)
    assert (function(), cached_row(Product, pk=1).price) == ([(1, 1)], 1)
    with through_a_pooler(database), SILENCES[silence](database):
        sql(database, "UPDATE library_author SET rank = 2")
        Product.objects.filter(pk=1).update(price=2)
    assert (function(), cached_row(Product, pk=1).price) == ([(1, 2)], 2)


@postgres_only
def test_connecting_leaves_a_transaction_that_the_sites_receiver_began_free_to_choose_its_isolation(
    make_cache, database, monkeypatch
):
    def set_timeout(connection, **arguments):
        sql(connection.alias, "SET lock_timeout = '5s'")

    make_cache("default", TRACK="__all__")
    forget_everything(database)
    connection = connections[database]
    monkeypatch.setitem(connection.settings_dict, "AUTOCOMMIT", False)
    connection_created.connect(set_timeout)
    connection_created.receivers.insert(1, connection_created.receivers.pop())  # As if its app were loaded before ours.
    try:
        with connection.cursor() as cursor:
            cursor.execute("SET TRANSACTION ISOLATION LEVEL SERIALIZABLE")
            cursor.execute("SHOW transaction_isolation")
            assert cursor.fetchone() == ("serializable",)
    finally:
        connection_created.disconnect(set_timeout)
        connection.close()
