"""Every shape of read shows every write that changes it. A confined one outlives the writes to other rows."""

from collections.abc import Callable
from typing import NamedTuple

import pytest
from django.db import connections, models, router
from django.db.models import Count, Exists, F, FilteredRelation, Max, OuterRef, Prefetch, Q, Subquery, Sum, Window
from django.db.models.expressions import RawSQL
from django.db.models.functions import Rank
from django.db.models.lookups import Exact

from tests.library.models import Author, Bargain, Genre, Listing, Novel, Remark, Review, Title

from .reading import Reader, code, made_by_sql, stock_the_library

titles, reviews, authors = Title.objects, Review.objects, Author.objects


def fetch(sql, params=None):
    with connections[router.db_for_read(Title)].cursor() as cursor:
        cursor.execute(sql, params)
        return sorted(cursor.fetchall())


def ids(queryset):
    return sorted(queryset.values_list("pk", flat=True))


def rows(queryset, *names):
    return sorted(queryset.values_list(*names), key=repr)


def text_of(queryset):
    return queryset.query.get_compiler(queryset.db).as_sql()


def with_a_longer_where():
    sql, params = text_of(titles.filter(pk=1).values("price"))
    return fetch(sql + " OR price > 15", params)


def with_other_parameters():
    return fetch(text_of(titles.filter(pk=1).values("price"))[0], [2])


def with_its_parameter_elsewhere():
    sql, params = text_of(titles.filter(pk=1).values("price"))
    return fetch(f"SELECT %s, price FROM ({sql}) inner_one", [*params, 2])


class OrDear(models.Lookup):
    def as_sql(self, compiler, connection):
        return "1 = 1 OR price > 15", []


class Shape(NamedTuple):
    read: Callable[[], object]
    is_confined: bool = False
    by_text: bool = False  # MariaDB's collations make that confine nothing.


def confined(read, **more):
    return Shape(read, is_confined=True, **more)


own_reviews = reviews.filter(title=OuterRef("pk"))
first_reviews = reviews.filter(title=1)
outer_is_first = Exact(OuterRef("pk"), 1)
by_price = Window(Rank(), order_by="-price")

SHAPES = {
    "primary key": confined(lambda: rows(titles.filter(pk=1), "price")),
    "primary key as text": confined(lambda: rows(titles.filter(pk="1"), "price")),
    "slug": confined(lambda: rows(titles.filter(slug="t1"), "price"), by_text=True),
    "uuid": confined(lambda: rows(titles.filter(code=str(code(1))), "price")),
    "a row that is absent": confined(lambda: titles.filter(pk=5).exists()),
    "foreign key": confined(lambda: rows(first_reviews, "stars")),
    "short IN": confined(lambda: rows(titles.filter(pk__in=[1, 2, None]), "price")),
    "beside other conditions": confined(lambda: ids(titles.filter(Q(price=10) | Q(price=0), ~Q(slug="x"), pk=1))),
    "join from the key": confined(lambda: rows(titles.filter(pk=1), "reviews__stars")),
    "join to the key": confined(lambda: rows(first_reviews, "title__price")),
    "two joins": confined(lambda: rows(authors.filter(pk=1).annotate(n=Count("titles")), "n", "pupils__name")),
    "prefetch": confined(lambda: [r.stars for r in titles.prefetch_related("reviews").get(pk=1).reviews.all()]),
    "sliced prefetch": confined(
        lambda: [
            review.stars
            for review in titles.prefetch_related(Prefetch("reviews", reviews.order_by("-stars")[:1], "best"))
            .get(pk=1)
            .best
        ]
    ),
    "attribute": confined(lambda: getattr(titles.get(pk=1).author, "name", None)),
    "deferred field": confined(lambda: titles.only("slug").get(pk=1).price),
    "aggregate": confined(lambda: first_reviews.aggregate(Sum("stars"))),
    "aggregate of a slice": confined(lambda: first_reviews.order_by("-stars")[:1].aggregate(Sum("stars"))),
    "union": confined(
        lambda: sorted(titles.filter(pk=1).values_list("price").union(first_reviews.values_list("stars")))
    ),
    "confined subquery": confined(
        lambda: rows(
            titles.filter(pk=2).annotate(s=Subquery(first_reviews.order_by("-stars").values("stars")[:1])), "s"
        )
    ),
    "filter inside a window": confined(lambda: ids(titles.filter(author=1).annotate(r=by_price).filter(r=1))),
    "child": confined(lambda: rows(Novel.objects.filter(pk=4), "price", "pages")),
    "proxy": confined(lambda: rows(Bargain.objects.filter(pk=1), "price")),
    "iterator": confined(lambda: [title.price for title in titles.filter(pk=1).iterator()]),
    "whole table": Shape(titles.count),
    "range": Shape(lambda: ids(titles.filter(pk__gt=2))),
    "plain column": Shape(lambda: ids(titles.filter(price=10))),
    "long IN": Shape(lambda: rows(titles.filter(pk__in=range(200)), "price")),
    "any letter case": Shape(lambda: rows(titles.filter(slug__iexact="T1"), "price")),
    "null key": Shape(lambda: ids(titles.filter(author=None))),
    "OR": Shape(lambda: rows(titles.filter(Q(pk=1) | Q(price__gt=15)), "price")),
    "XOR": Shape(lambda: rows(titles.filter(Q(pk=1) ^ Q(price__gt=15)), "price")),
    "NOT": Shape(lambda: rows(titles.exclude(pk=1), "price")),
    "NOT IN": Shape(lambda: rows(titles.exclude(pk__in=[1, 3]), "price")),
    "key equal to a column": Shape(lambda: ids(reviews.filter(pk=F("stars")))),
    "select_related": Shape(lambda: getattr(titles.select_related("author").get(pk=1).author, "name", None)),
    "self join": Shape(lambda: rows(authors.filter(pk=2), "mentor__name")),
    "one table twice": Shape(lambda: rows(first_reviews, "title__author__titles__price")),
    "many to many": Shape(lambda: rows(Genre.objects.filter(titles=1), "name")),
    "ordering by a join": Shape(
        lambda: [title.pk for title in titles.filter(pk__in=[1, 2]).order_by("author__name", "pk")]
    ),
    "subquery in order_by": Shape(
        lambda: [a.pk for a in authors.order_by(Subquery(reviews.filter(pk=OuterRef("pk")).values("stars")), "pk")]
    ),
    "subquery in a filter": Shape(lambda: ids(titles.filter(pk__in=reviews.filter(stars__gt=4).values("title")))),
    "subquery in HAVING": Shape(
        lambda: ids(titles.annotate(n=Count("genres")).filter(n__lt=Subquery(reviews.filter(pk=1).values("stars"))))
    ),
    "subquery in an aggregate": Shape(lambda: titles.aggregate(n=Count("pk", filter=Exists(own_reviews)))),
    "excluded relation": Shape(lambda: ids(titles.exclude(reviews__stars=1))),
    "ON, on the preserved side": Shape(
        lambda: rows(titles.annotate(r=FilteredRelation("reviews", condition=Q(pk=1))), "price", "r__stars")
    ),
    "outer column inside NOT EXISTS": Shape(
        lambda: rows(titles.filter(~Exists(first_reviews.filter(outer_is_first))), "price")
    ),
    "outer column of the same table": Shape(
        lambda: ids(titles.filter(Exists(titles.filter(outer_is_first, price=99)), pk=1))
    ),
    "filter outside a LIMIT": Shape(
        lambda: titles.filter(pk=1, price__gte=Subquery(titles.order_by("-price").values("price")[:1]) - 85).exists()
    ),
    "filter outside a window": Shape(
        lambda: rows(titles.annotate(r=by_price, top=Window(Max("price"))).filter(Q(r=0) | Q(pk=1)), "top")
    ),
    "half a union": Shape(lambda: sorted(titles.filter(pk=1).values_list("price").union(titles.values_list("price")))),
    "generic relation": Shape(lambda: rows(titles.filter(pk=1), "remarks__text")),
    "generic key": Shape(lambda: Remark.objects.get(pk=1).subject.price),
    "raw": Shape(lambda: sorted(title.price for title in titles.raw("SELECT * FROM library_title"))),
    "RawSQL": Shape(
        lambda: rows(titles.filter(pk=1).annotate(m=RawSQL("SELECT max(price) FROM library_title", [])), "m")
    ),
    "extra select": Shape(lambda: rows(titles.filter(pk=1).extra({"m": "SELECT sum(stars) FROM library_review"}), "m")),
    "extra table": Shape(lambda: titles.filter(pk=1).extra(tables=["library_review"], where=["stars > 2"]).count()),
    "extra that escapes": Shape(lambda: rows(titles.filter(pk=1).extra(where=["1 = 1) OR (price > 15"]), "price")),
    "lookup that escapes": Shape(lambda: rows(titles.filter(pk=1).filter(OrDear(F("price"), 0)), "price")),
    "cursor": Shape(lambda: fetch("WITH t AS (select price from library_title) SELECT * FROM t")),
    "the ORM's text, extended": Shape(with_a_longer_where),
    "the ORM's text, other parameters": Shape(with_other_parameters),
    "the ORM's text, moved parameters": Shape(with_its_parameter_elsewhere),
    "view": Shape(lambda: rows(Listing.objects.filter(pk=1), "price")),
    "view beside its table": Shape(
        lambda: rows(titles.filter(pk=1).annotate(p=Subquery(Listing.objects.filter(pk=1).values("price"))), "p")
    ),
}


def change(model, pk, **values):
    row = model.objects.get(pk=pk)
    for name, value in values.items():
        setattr(row, name, value)
    row.save()


WRITES = [
    lambda: change(Title, 2, price=99),
    lambda: change(Title, 1, price=11),
    lambda: change(Review, 1, stars=5),
    lambda: change(Review, 2, title_id=1, stars=7),
    lambda: change(Author, 2, mentor_id=1),
    lambda: change(Author, 1, name="z"),
    lambda: change(Genre, 1, name="z"),
    lambda: change(Remark, 1, text="z"),
    lambda: change(Novel, 4, pages=1),
    lambda: change(Title, 4, price=41),
    lambda: titles.create(pk=5, price=50, author_id=1),
    lambda: change(Title, 1, price=0, author_id=None),
    lambda: reviews.get(pk=1).delete(),
]


@pytest.fixture
def cache(make_cache, database):
    cache = make_cache(TRACK="__all__")
    stock_the_library()
    view = "CREATE VIEW library_listing AS SELECT id - 1 AS id, price FROM library_title"
    with made_by_sql(database, [view], "DROP VIEW library_listing"):
        yield cache


def test_every_shape_shows_every_write(cache):
    readers = {name: Reader(cache, shape.read) for name, shape in SHAPES.items()}
    first = {name: reader() for name, reader in readers.items()}
    assert [name for name, reader in readers.items() if not reader.hits()] == []
    stale, changed = set(), set()
    for write in WRITES:
        write()
        for name, reader in readers.items():
            truth = reader.read()
            if reader() != truth:
                stale.add(name)
            if truth != first[name]:
                changed.add(name)
    assert stale == set()
    assert SHAPES.keys() - changed == set(), "No write tests these"


def test_confined_shapes_outlive_writes_to_other_rows(cache, database):
    shapes = {
        name: one for name, one in SHAPES.items() if one.is_confined and not (one.by_text and database == "mariadb")
    }
    readers = {name: Reader(cache, shape.read) for name, shape in shapes.items()}
    for reader in readers.values():
        reader()
    change(Title, 9, price=1, author_id=3)
    change(Review, 9, title_id=3)
    change(Author, 9, name="z")
    reviews.create(pk=8, title_id=9)
    reviews.get(pk=3).delete()
    assert [name for name, reader in readers.items() if not reader.hits()] == []


@pytest.mark.databases("postgres")
def test_a_partition_follows_the_writes_to_its_table(make_cache, database):
    cache = make_cache(TRACK="__all__")
    create = [
        "CREATE TABLE library_listing (id bigint PRIMARY KEY, price int) PARTITION BY RANGE (id)",
        "CREATE TABLE early_listings PARTITION OF library_listing FOR VALUES FROM (0) TO (100)",
    ]
    with made_by_sql(database, create, "DROP TABLE library_listing"):
        reader = Reader(cache, lambda: fetch("SELECT price FROM early_listings"))
        assert reader() == []
        Listing.objects.create(pk=1, price=5)
        assert reader() == [(5,)]


@pytest.mark.databases("mariadb")
def test_a_read_inside_a_set_statement_is_followed(cache):
    reader = Reader(cache, lambda: fetch("SET @top = (SELECT max(price) FROM library_title)") + fetch("SELECT @top"))
    assert reader() == [(90,)]
    change(Title, 1, price=99)
    assert reader() == [(99,)]


@pytest.mark.databases("postgres")
def test_a_table_that_only_a_function_reads_is_followed(cache, database):
    create = "CREATE FUNCTION top_price() RETURNS int STABLE LANGUAGE sql AS 'SELECT max(price) FROM library_title'"
    with made_by_sql(database, [create], "DROP FUNCTION top_price"):
        reader = Reader(cache, lambda: fetch("SELECT top_price()"))
        assert (reader(), reader.hits()) == ([(90,)], True)
        change(Title, 1, price=99)
        assert reader() == [(99,)]
