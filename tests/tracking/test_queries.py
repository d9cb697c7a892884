"""`QUERIES`: what is cached, and that a hit gives just what the ORM would."""

import datetime
import logging
import uuid
from contextlib import closing
from decimal import Decimal

import pytest
from asgiref.sync import async_to_sync
from django.contrib.auth.models import User
from django.core.exceptions import SynchronousOnlyOperation, ValidationError
from django.db import DatabaseError, connections, models, transaction
from django.db.models import Count, Exists, F, Max, OuterRef, Value, Window
from django.db.models.expressions import RawSQL
from django.db.models.functions import Lower, Now, Random, Rank, TruncDate
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from django_resicache._core.load import credit
from django_resicache._queries import answering, keys, payoff
from django_resicache._tracking import temporary
from django_resicache.decorators import cached
from django_resicache.models import uncached_queries
from tests.library.models import Author, Genre, Novel, Review, Title
from tests.shop.models import Article, Category, Document, Person
from tests.support.callers import in_thread
from tests.support.outages import refusing
from tests.support.rows import queries, sql

sqlite_only = pytest.mark.databases("default")
postgres_only = pytest.mark.databases("postgres")


@pytest.fixture
def caching(make_cache, database):
    return make_cache("default", TRACK="__all__", QUERIES="__all__")


def is_cached(database, read):
    read()
    with CaptureQueriesContext(connections[database]) as captured:
        read()
    return not captured.captured_queries


def unseen(database, statement):
    """A write as another program's, which invalidates nothing."""
    with closing(connections[database].connection.cursor()) as cursor:
        cursor.execute(statement)


def elsewhere(database, function):
    def work():
        with closing(connections[database]):
            return function()

    return in_thread(work).result(30)


def names():
    return list(Author.objects.order_by("name").values_list("name", flat=True))


SHAPES = {
    "instances": lambda: [vars(row) | {"_state": row._state.db} for row in Document.objects.all()],
    "related": lambda: [title.author.name for title in Title.objects.select_related("author")],
    "foreign key": lambda: Review.objects.first().title.code,
    "prefetch": lambda: [list(title.genres.all()) for title in Title.objects.prefetch_related("genres")],
    "count": lambda: Title.objects.count(),
    "sliced count": lambda: Title.objects.distinct()[:5].count(),
    "exists": lambda: (Title.objects.exists(), Title.objects.filter(price=-1).exists()),
    "aggregate": lambda: Document.objects.aggregate(Max("price"), Max("day"), Count("pk")),
    "nothing": lambda: (list(Title.objects.filter(slug="no")), list(Title.objects.filter(pk__in=[]))),
    "union": lambda: list(Title.objects.values("slug").union(Novel.objects.values("slug")).order_by("slug")),
    "ordered distinct": lambda: list(Title.objects.values_list("slug").distinct().order_by("author__name")),
    "subquery": lambda: list(Author.objects.filter(Exists(Title.objects.filter(author=OuterRef("pk"))))),
    "window": lambda: list(Title.objects.values_list(Window(Rank(), order_by="price"), Lower("slug"))),
    "times": lambda: list(User.objects.values_list("date_joined", TruncDate("date_joined"), "is_staff")),
    "converter": lambda: Person.objects.get(secret="plain").secret,
}


def test_a_hit_gives_the_orms_values_and_types(caching, database):
    title = Novel.objects.create(slug="a", author=Author.objects.create(name="Ann"))
    title.genres.add(Genre.objects.create())
    Review.objects.create(title=title)
    Document.objects.create(price=Decimal("1.50"), day=datetime.date(2020, 1, 2))
    User.objects.create(username="ann")
    Person.objects.create(secret="plain")
    for name, read in SHAPES.items():
        with uncached_queries():
            expected = repr(read())
        assert repr(read()) == expected, name
        with queries(database, 0):
            assert repr(read()) == expected, name


def test_a_write_shows_at_once(caching, database):
    author = Author.objects.create(name="a")
    assert is_cached(database, names)
    Author.objects.update(name="b")
    assert names() == ["b"]
    sql(database, "UPDATE library_author SET name = 'c'")
    assert names() == ["c"]
    author.delete()
    assert names() == []


@sqlite_only
def test_rows_are_stored_as_the_database_sent_them(caching, server):
    Person.objects.create(secret="plain-secret")
    assert Person.objects.get().secret == "plain-secret"
    (key,) = server.client.keys("*resicache.query:" + "?" * 32)
    assert b"cGxhaW4tc2VjcmV0" in server.client.get(key)
    assert b"plain-secret" not in server.client.get(key)


@sqlite_only
def test_only_tables_in_both_options_are_cached(make_cache, database):
    make_cache("default", TRACK=["library"], QUERIES=["library.Author", "library.Genre", "shop"])
    assert is_cached(database, names)
    assert not is_cached(database, Title.objects.count)
    assert not is_cached(database, Category.objects.count)
    assert not is_cached(database, Author.objects.filter(titles__price=1).count)
    assert not is_cached(database, Author.objects.extra(where=["id IN (SELECT id FROM shop_category)"]).count)


@sqlite_only
def test_a_read_of_an_ignored_column_goes_to_the_database(make_cache, database):
    make_cache("default", TRACK="__all__", QUERIES="__all__", TRACK_IGNORE=["library.Author.rank"])
    assert not is_cached(database, Author.objects.first)
    assert not is_cached(database, User.objects.first)  # A password reset's token is made from `last_login`.
    assert is_cached(database, Author.objects.defer("rank").first)


def test_keys_tell_parameters_apart():
    noon = datetime.datetime(2020, 1, 1, 12)
    values = [None, "None", 1, True, 1.0, "1", b"1", Decimal(1), Decimal("1.0"), [1], (1,), [[1]], "a", "A", "a "]
    values += [noon, str(noon), noon.date(), noon.replace(tzinfo=datetime.timezone.utc), uuid.UUID(int=1)]
    values += [noon.replace(tzinfo=datetime.timezone(datetime.timedelta(hours=1))), memoryview(b"1"), memoryview(b"2")]
    lists = [[value] for value in values] + [["a", "b"], ["a', 'b"]]
    assert len({keys.spell(params) for params in lists} - {None}) == len(lists)
    assert keys.spell([object()]) is None


@pytest.mark.django_db(transaction=True, databases=["default", "second"])
def test_each_database_has_its_own_answer(make_cache):
    make_cache("default", TRACK="__all__", QUERIES="__all__")
    Author.objects.create()
    assert [Author.objects.using(alias).count() for alias in ("default", "second") * 2] == [1, 0, 1, 0]


@postgres_only
def test_each_schema_has_its_own_answer(caching, database):
    function = cached(60)(names)
    Author.objects.create(name="public")
    sql(database, "CREATE SCHEMA tenant; CREATE TABLE tenant.library_author (LIKE library_author)")
    try:
        assert is_cached(database, names)
        assert function() == ["public"]  # It learns of the schema from a hit.
        sql(database, "SET search_path = tenant")
        assert names() == function() == []
        assert is_cached(database, names)
    finally:
        sql(database, "RESET search_path")
        sql(database, "DROP SCHEMA tenant CASCADE")


@postgres_only
def test_each_time_zone_has_its_own_answer(caching, database):
    User.objects.create(date_joined=datetime.datetime(2020, 1, 1, 23, tzinfo=datetime.timezone.utc))
    read = User.objects.values_list(RawSQL("date_joined::date", []), flat=True).get
    assert is_cached(database, read)
    with closing(connections[database]):
        sql(database, "SET TIME ZONE 'Asia/Tokyo'")
        assert read() == datetime.date(2020, 1, 2)


@postgres_only
def test_row_level_security_is_never_cached(caching, database):
    sql(database, "ALTER TABLE library_author ENABLE ROW LEVEL SECURITY")
    try:
        assert not is_cached(database, names)
        assert is_cached(database, Genre.objects.count)
    finally:
        sql(database, "ALTER TABLE library_author DISABLE ROW LEVEL SECURITY")


def test_a_view_is_never_cached(caching, database):
    sql(database, "CREATE VIEW recent AS SELECT id FROM library_author WHERE CURRENT_DATE > '2020-01-01'")
    try:
        assert not is_cached(database, Author.objects.filter(pk__in=RawSQL("SELECT id FROM recent", [])).count)
    finally:
        sql(database, "DROP VIEW recent")


def test_clock_chance_locks_and_iterators_go_to_the_database(caching, database):
    def locked():
        with transaction.atomic(database):
            list(Author.objects.select_for_update())

    authors = Author.objects
    for read in (
        User.objects.filter(date_joined__lt=Now()).count,
        authors.order_by("?").first,
        authors.annotate(chance=Random()).first,
        authors.annotate(day=RawSQL("CURRENT_DATE", [])).first,
        authors.annotate(day=models.Func(Value("now"), function="date", output_field=models.DateField())).first,
        lambda: list(authors.iterator()),
        authors.explain,
        locked,
    ):
        assert not is_cached(database, read), read


@sqlite_only
@pytest.mark.parametrize("limit", ["MOST_ROWS", "MOST_BYTES"])
def test_a_large_result_is_not_stored(caching, database, monkeypatch, limit):
    monkeypatch.setattr(answering, limit, 1)
    Author.objects.bulk_create([Author(name="a"), Author(name="b")])
    assert not is_cached(database, names)
    assert names() == ["a", "b"]


@pytest.mark.databases("postgres", "mariadb")
def test_a_transaction_hits_only_tables_that_it_has_not_written(caching, database):
    assert (names(), Genre.objects.count()) == ([], 0)
    with transaction.atomic(database):
        with queries(database, 0):
            names()
        Author.objects.create(name="uncommitted")
        assert not is_cached(database, names)
        assert names() == ["uncommitted"]
        assert is_cached(database, Genre.objects.count)
        assert elsewhere(database, names) == []
        transaction.set_rollback(True, database)
    assert names() == []


@pytest.mark.databases("postgres", "mariadb")
def test_a_snapshot_neither_reads_nor_fills_the_cache(caching, database, monkeypatch):
    connection = connections[database]
    if database == "mariadb":
        monkeypatch.setattr(connection, "isolation_level", "repeatable read")
    with transaction.atomic(database):
        sql(database, "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        assert names() == []
        elsewhere(database, lambda: Author.objects.create(name="later"))
        assert elsewhere(database, names) == ["later"]
        assert names() == []
    assert names() == ["later"]


@sqlite_only
def test_a_sqlite_transaction_is_serializable(caching, database):
    with transaction.atomic():
        assert not is_cached(database, names)


@postgres_only
def test_errors_are_the_orms(make_cache, database):
    make_cache("default", TRACK="__all__", QUERIES="__all__", STALE_IF_ERROR=60)
    assert is_cached(database, names)
    with transaction.atomic(database):
        assert is_cached(database, names)
        with pytest.raises(DatabaseError, match="division by zero"):
            Author.objects.aggregate(broken=Count("pk") / 0)
        with pytest.raises(DatabaseError, match="aborted"):
            names()
    with transaction.atomic(database):
        transaction.set_rollback(True, database)
        with pytest.raises(transaction.TransactionManagementError):
            names()


@sqlite_only
def test_async_code_is_served_and_must_still_use_the_async_orm(caching, database):
    async def on_the_loop():
        return Author.objects.count()

    async def count():
        return await Author.objects.acount()

    assert is_cached(database, async_to_sync(count))
    assert not is_cached(database, async_to_sync(uncached_queries()(count)))
    with pytest.raises(SynchronousOnlyOperation):
        async_to_sync(on_the_loop)()


@sqlite_only
def test_uncached_queries_covers_a_block_or_a_function(caching, database):
    assert not is_cached(database, uncached_queries()(names))
    with uncached_queries():
        assert not is_cached(database, names)
        Author.objects.create(name="a")
        assert not is_cached(database, lambda: Author.objects.get_or_create(name="a"))
    assert is_cached(database, names)


@sqlite_only
@pytest.mark.parametrize("model", [Title, Article])
def test_refresh_from_db_reads_the_database(caching, database, model):
    assert not is_cached(database, model.objects.create().refresh_from_db)


def test_get_or_create_confirms_that_a_row_is_missing(caching, database):
    with pytest.raises(Author.DoesNotExist):
        Author.objects.get(name="a")
    unseen(database, "INSERT INTO library_author VALUES (1, 'a', 0, NULL)")
    assert Author.objects.get_or_create(name="a") == (Author(pk=1), False)
    Author.objects.update(rank=1)
    assert is_cached(database, lambda: Author.objects.get_or_create(name="a"))


@sqlite_only
def test_uniqueness_is_validated_against_the_database(caching, database):
    Title.objects.create(slug="a")
    new = Title(slug="b")
    new.validate_unique()
    unseen(database, "UPDATE library_title SET slug = 'b'")
    with pytest.raises(ValidationError):
        new.validate_unique()


def test_the_orm_reads_the_database_in_order_to_write(caching, database):
    novel, genre = Novel.objects.create(), Genre.objects.create()
    hits = caching.counters()["hit"], caching.counters()["miss"]
    novel.genres.set([genre])
    novel.save()
    Novel.objects.filter(pages=0).update(price=F("price") + 1, pages=1)
    Novel.objects.update_or_create(pk=novel.pk, defaults={"price": 5})
    Title.objects.all().delete()
    assert (caching.counters()["hit"], caching.counters()["miss"]) == hits


def test_an_outer_load_follows_a_cached_query(caching, database):
    Author.objects.create(name="a")
    assert caching.get_or_set("after a miss", names) == ["a"]
    with queries(database, 0):
        assert caching.get_or_set("after a hit", names) == ["a"]
        assert caching.get_or_set("after a hit", lambda: "not stored") == ["a"]
        assert caching.get_or_set("after a miss", lambda: "not stored") == ["a"]
    Author.objects.update(name="b")
    assert caching.get_or_set("after a miss", names) == caching.get_or_set("after a hit", names) == ["b"]


def test_a_write_to_another_row_leaves_a_hit(caching, database):
    first, second = Title.objects.create(slug="a"), Title.objects.create(slug="b")
    assert Title.objects.get(pk=first.pk) == first
    second.save()
    with queries(database, 0):
        assert Title.objects.get(pk=first.pk) == first


@sqlite_only
def test_an_untracked_load_stays_untracked(caching, database):
    assert names() == caching.get_or_set("names", names, track=False) == []
    Author.objects.create(name="a")
    assert caching.get_or_set("names", names, track=False) == []


@pytest.mark.django_db(transaction=True, databases=["default", "second"])
def test_a_replicas_answer_is_not_stored_while_it_may_be_behind(make_cache, monkeypatch):
    make_cache("default", TRACK="__all__", QUERIES="__all__", REPLICA_LAG=60)
    monkeypatch.setitem(connections["second"].settings_dict["TEST"], "MIRROR", "default")
    Author.objects.create(name="a")
    assert not is_cached("second", Author.objects.using("second").count)
    assert is_cached("default", Author.objects.count)


@sqlite_only
def test_a_serializer_that_changes_types_caches_nothing(make_cache, database, caplog):
    json = "django_redis.serializers.json.JSONSerializer"
    with caplog.at_level(logging.WARNING):
        make_cache(TRACK="__all__", QUERIES="__all__", PROTECT=True, SERIALIZER=json)
    assert "QUERIES caches nothing" in caplog.text
    assert not is_cached(database, names)


@sqlite_only
def test_in_an_outage_the_database_answers(make_cache, database, relay):
    make_cache("default", location=relay.url, TRACK="__all__", QUERIES="__all__")
    assert is_cached(database, names)
    with refusing(relay):
        Author.objects.create(name="a")
        assert names() == ["a"]
    assert names() == ["a"]


@pytest.fixture
def little_credit(monkeypatch):
    monkeypatch.setattr(payoff, "MOST_FIRST_MISSES", 2)
    monkeypatch.setattr(payoff, "MOST_WASTED_ENTRIES", 2)
    monkeypatch.setattr(credit, "TRY_AFTER_S", 1000)
    monkeypatch.setattr(answering, "SLOW_QUERY_S", 60)


def count_named(name):
    return Author.objects.filter(name=name).count()


def queries_to_count(database, wanted):
    with CaptureQueriesContext(connections[database]) as captured:
        for name in wanted:
            count_named(name)
    return len(captured)


@sqlite_only
def test_a_crawl_stores_every_query_that_comes_twice(caching, database, little_credit):
    wanted = [str(number) for number in range(30)]
    queries_to_count(database, wanted * 2)
    assert queries_to_count(database, wanted) == 0


@sqlite_only
def test_queries_with_several_hits_between_writes_keep_them_all(caching, database, little_credit):
    for name in "abc":
        queries_to_count(database, name * 5)
    for _ in range(5):
        Author.objects.update(name="z")
        Author.objects.bulk_create([Author(name="a"), Author(name="b"), Author(name="c")])
        assert queries_to_count(database, "abc" * 4) == 3


@sqlite_only
def test_sql_on_a_busy_table_passes_redis_by_until_the_writes_stop(caching, database, little_credit):
    for number in range(1, 11):
        Author.objects.create(name="a")
        assert count_named("a") == number
    assert caching.counters()["miss"] == 3
    queries_to_count(database, "a" * credit.TRY_EVERY + "bcd" * 2)
    assert queries_to_count(database, "abcd") == 0


@sqlite_only
def test_sql_that_keeps_missing_passes_redis_by_until_it_hits_again(caching, database, little_credit):
    def joined_before(moment):
        return User.objects.filter(date_joined__lt=moment).count()

    for _ in range(2 + 2 * credit.TRY_EVERY):
        joined_before(timezone.now())
    assert caching.counters()["miss"] == 4
    moment = timezone.now()
    joined_before(moment)
    assert is_cached(database, lambda: joined_before(moment))


def test_a_temporary_tables_rows_reach_no_other_session(caching, database, monkeypatch):
    monkeypatch.setattr(temporary, "_names", set())
    Genre.objects.create()
    assert is_cached(database, Genre.objects.count)
    sql(database, "CREATE TEMPORARY TABLE library_genre (id int, name text)")
    try:
        assert Genre.objects.count() == 0
        assert elsewhere(database, Genre.objects.count) == 1
        assert Genre.objects.count() == 0
    finally:
        sql(database, "DROP TABLE library_genre")  # The temporary one comes first.
    assert is_cached(database, Author.objects.count)
