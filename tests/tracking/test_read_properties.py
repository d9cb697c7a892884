"""Random queries and random writes: a cached answer is always the database's."""

import functools
import operator
import os
from contextlib import nullcontext, suppress

import pytest
from django.db import IntegrityError, transaction
from django.db.models import Count, Exists, F, FilteredRelation, OuterRef, Q, Subquery, Sum, Window
from django.db.models.functions import Rank
from hypothesis import given
from hypothesis import strategies as st

from tests.library.models import Author, Review, Title
from tests.support.properties import examples
from tests.support.rows import sql

from .reading import Reader

EXAMPLES = int(os.environ.get("TRACKING_EXAMPLES", 10))

PLAIN = {Author: "rank", Title: "price", Review: "stars"}
PARENT = {Author: "mentor", Title: "author", Review: "title"}
KEYS = {
    Author: ["pk", "mentor", "titles", "pupils", "titles__reviews", "mentor__mentor"],
    Title: ["pk", "author", "reviews", "author__mentor", "author__titles", "reviews__title"],
    Review: ["pk", "title", "title__author", "title__reviews"],
}
VALUES = {
    Author: ["rank", "titles__price", "mentor__rank", "pupils__rank", "titles__reviews__stars"],
    Title: ["price", "slug", "reviews__stars", "author__rank", "author__titles__price"],
    Review: ["stars", "title__price", "title__author__rank", "title__reviews__stars"],
}

number = st.integers(1, 4)
any_model = st.sampled_from(list(PLAIN))


def comparisons(model):
    key = st.sampled_from(KEYS[model])
    equal = st.builds(lambda name, n: Q(**{name: n}), key, number)
    choices = [
        equal,
        st.builds(lambda name, ns: Q(**{f"{name}__in": ns}), key, st.lists(number, max_size=3)),
        st.builds(lambda name, is_null: Q(**{f"{name}__isnull": is_null}), key, st.booleans()),
        st.builds(lambda n: Q(**{f"{PLAIN[model]}__gte": n}), number),
    ]
    if model is Title:
        choices.append(st.builds(lambda text, n: Q(slug=f"{text}{n}"), st.sampled_from("sS"), number))
    return st.one_of(choices)


@st.composite
def subqueries(draw):
    model = draw(any_model)
    queryset = model.objects.filter(draw(comparisons(model)))
    if draw(st.booleans()):
        queryset = queryset.filter(**{draw(st.sampled_from(["pk", PARENT[model]])): OuterRef("pk")})
    return queryset


@st.composite
def conditions(draw, model, depth=2):
    kind = draw(st.sampled_from(["plain", "plain", "plain", "and", "or", "not", "exists", "in"])) if depth else "plain"
    if kind == "plain":
        return draw(comparisons(model))
    if kind == "exists":
        return Q(Exists(draw(subqueries())))
    if kind == "in":
        inner = draw(any_model)
        return Q(pk__in=inner.objects.filter(draw(comparisons(inner))).values(PLAIN[inner]))
    first = draw(conditions(model, depth - 1))
    if kind == "not":
        return ~first
    return (operator.and_ if kind == "and" else operator.or_)(first, draw(conditions(model, depth - 1)))


def unordered(queryset):
    return lambda: sorted(queryset.all(), key=repr)


@st.composite
def reads(draw):
    model = draw(any_model)
    queryset, plain = model.objects.all(), PLAIN[model]
    for condition in draw(st.lists(conditions(model), min_size=1, max_size=2)):
        queryset = queryset.filter(condition)
    value = draw(st.sampled_from(VALUES[model]))
    kind = draw(st.sampled_from(["rows", "rows", "count", "group", "slice", "order", "union", "window", "on"]))
    if kind == "count":
        return functools.partial(queryset.aggregate, n=Count(value), total=Sum(plain))
    if kind == "group":
        return unordered(queryset.values_list("pk").annotate(n=Count(value)).filter(n__gte=1))
    if kind == "slice":
        return lambda: list(queryset.order_by(plain, "pk").values_list("pk", plain)[:2])
    if kind == "order":
        inner = draw(subqueries())
        least = Subquery(inner.order_by(PLAIN[inner.model]).values(PLAIN[inner.model])[:1])
        return lambda: list(queryset.order_by(least, "pk").values_list("pk"))
    if kind == "union":
        other = draw(any_model)
        more = other.objects.filter(draw(conditions(other))).values_list("pk", PLAIN[other])
        return unordered(queryset.values_list("pk", plain).union(more, all=True))
    if kind == "window":
        return unordered(queryset.annotate(r=Window(Rank(), order_by=plain)).filter(r__lte=2).values_list("pk", "r"))
    if kind == "on":
        on = FilteredRelation(
            PARENT[model], condition=Q(**{draw(st.sampled_from(["pk", PARENT[model]])): draw(number)})
        )
        return unordered(queryset.annotate(parent=on).values_list("pk", "parent__id"))
    return unordered(queryset.values_list("pk", value))


def save(model, pk, **values):
    model(pk=pk, **values).save()


def update(model, condition, **values):
    model.objects.filter(condition).update(**values)


def delete(model, condition):
    model.objects.filter(condition).delete()


def update_in_bulk(model, pk, **values):
    model.objects.bulk_update([model(pk=pk, **values)], list(values))


@st.composite
def writes(draw, database):
    model = draw(any_model)
    plain = PLAIN[model]
    choices = [{plain: draw(number)}, {f"{PARENT[model]}_id": draw(st.none() | number)}]
    if model is Title:
        choices.append({"slug": draw(st.sampled_from("sS")) + str(draw(number))})
    values, pk = draw(st.sampled_from(choices)), draw(number)
    kind = draw(st.sampled_from(["save", "save", "by key", "by key", "update", "add", "bulk", "delete", "raw"]))
    if kind == "save":
        return functools.partial(save, model, pk, **choices[0] | values)
    if kind == "by key":
        return functools.partial(update, model, Q(pk=pk), **values)
    if kind == "update":
        return functools.partial(update, model, draw(comparisons(model)), **values)
    if kind == "add":
        return functools.partial(update, model, Q(**{PARENT[model]: pk}), **{plain: F(plain) + 1})
    if kind == "bulk":
        return functools.partial(update_in_bulk, model, pk, **values)
    if kind == "delete":
        return functools.partial(delete, model, Q(**{draw(st.sampled_from(["pk", PARENT[model]])): pk}))
    return functools.partial(sql, database, f"UPDATE {model._meta.db_table} SET {plain} = 2 WHERE id = %s", pk)


def start_again():
    for model in (Review, Title, Author):
        model.objects.all().delete()
    Author.objects.bulk_create([Author(1, rank=2), Author(2, rank=1, mentor_id=1), Author(3, rank=3, mentor_id=2)])
    Title.objects.bulk_create(Title(pk=n, slug=f"s{n}", price=n, author_id=a) for n, a in ((1, 1), (2, 1), (3, None)))
    Review.objects.bulk_create(Review(pk=n, stars=4 - n, title_id=t) for n, t in ((1, 2), (2, 2), (3, 3)))


@pytest.fixture
def cache(make_cache):
    return make_cache(TRACK="__all__")


@examples(EXAMPLES)
@given(data=st.data())
def test_a_cached_answer_is_the_databases(cache, database, data):
    start_again()
    queries = data.draw(st.lists(reads(), min_size=6, max_size=6))
    # The last makes several queries, so that some of its tags are postponed.
    readers = [Reader(cache, read) for read in [*queries, lambda: [read() for read in queries[:3]]]]
    for reader in readers:
        reader()
        assert reader.hits()
    for write in data.draw(st.lists(writes(database), min_size=4, max_size=8)):
        with suppress(IntegrityError), transaction.atomic(database) if data.draw(st.booleans()) else nullcontext():
            write()
        assert [reader() for reader in readers] == [reader.read() for reader in readers]
