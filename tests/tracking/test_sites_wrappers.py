"""A site's own execute wrapper may act around a write in autocommit, although we give that write a transaction."""

from contextlib import nullcontext, suppress
from unittest import mock

import pytest
from django.core.cache import cache
from django.db import DatabaseError, IntegrityError, connections, transaction

from django_resicache._database.commits import Marks
from tests.library.models import Author, Title

from .writing import Reader

WRITES = {
    "insert": lambda: Title.objects.create(pk=3, slug="taken"),
    "update": lambda: Title.objects.filter(slug="free").update(slug="taken"),
    "save": lambda: Title(pk=2, slug="taken").save(),
}


@pytest.fixture
def reader(make_cache, database):
    tracked = make_cache("default", TRACK="__all__")
    Title.objects.create(pk=1, slug="taken")
    Title.objects.create(pk=2, slug="free")
    return Reader(tracked, Title.objects.filter(slug="taken"))


@pytest.fixture(params=WRITES)
def write(request):
    """It fails while title 1 has its slug."""
    return WRITES[request.param]


def around_titles(database, wrapper):
    """Gives the wrapper only the ORM's writes to titles."""

    def choose(execute, text, *args):
        is_write = text.startswith(("INSERT", "UPDATE")) and connections[database].ops.quote_name("slug") in text
        return wrapper(execute, text, *args) if is_write else execute(text, *args)

    return connections[database].execute_wrapper(choose)


@pytest.mark.parametrize("through", ["execute", "the driver"])
def test_a_wrapper_may_send_a_failed_write_again(reader, database, write, through):
    def retry(execute, text, params, many, context):
        try:
            return execute(text, params, many, context)
        except IntegrityError:
            if through == "the driver":
                return context["cursor"].cursor.execute(text, ["other" if one == "taken" else one for one in params])
            return execute(text, ["other" if one == "taken" else one for one in params], many, context)

    others = Reader(cache, Title.objects.filter(slug="other"))
    with around_titles(database, retry):
        write()
    assert len(others.get()) == 1


def test_what_a_wrapper_writes_around_a_failed_write_is_kept(reader, database, write):
    def log(execute, *args):
        Author.objects.create(name="before")
        try:
            return execute(*args)
        except IntegrityError:
            Author.objects.create(name="after")
            raise

    with around_titles(database, log), pytest.raises(IntegrityError):
        write()
    assert sorted(Author.objects.values_list("name", flat=True)) == ["after", "before"]


@pytest.mark.databases("postgres")
def test_a_wrapper_meets_the_error_of_a_deferred_constraint(reader, database):
    def retry(execute, text, params, *args):
        try:
            return execute(text, params, *args)
        except IntegrityError:
            Author.objects.create(pk=9)
            return execute(text, params, *args)

    with around_titles(database, retry):
        Title.objects.create(pk=3, author_id=9)
    assert Title.objects.get(pk=3).author_id == 9


def test_a_write_that_a_wrapper_puts_in_a_transaction_is_marked_before_it_commits(reader, database):
    def in_transaction(execute, *args):
        with transaction.atomic(database):
            return execute(*args)

    title = Title.objects.get(pk=1)
    with around_titles(database, in_transaction), mock.patch.object(Marks, "clear", autospec=True) as clear:
        title.save()
    assert clear.called
    assert [reader.was_ended() for _ in range(2)] == [True, True]  # The marks were never lifted.


@pytest.mark.parametrize("afterwards", ["catches the ORM's error", "catches raw SQL's error", "raises"])
@pytest.mark.parametrize("prefix", ["", "/* traced */ "])
def test_a_write_stands_whatever_its_wrapper_does_afterwards(reader, database, write, afterwards, prefix):
    Title.objects.filter(pk=1).delete()
    Author.objects.create(pk=1)
    assert not reader.get()

    def log(execute, text, *args):
        result = execute(prefix + text, *args)
        if afterwards == "raises":
            raise LookupError
        with suppress(DatabaseError), connections[database].cursor() as cursor:
            if "ORM" in afterwards:
                Author.objects.create(pk=1)
            cursor.execute("SELECT * FROM missing")
        return result

    with around_titles(database, log), pytest.raises(LookupError) if afterwards == "raises" else nullcontext():
        write()
    assert Title.objects.filter(slug="taken").count() == len(reader.get()) == 1


def test_a_write_that_cannot_be_kept_is_not_lost_in_silence(reader, database):
    def log(execute, *args):
        result = execute(*args)
        with suppress(LookupError), transaction.atomic(database, savepoint=False):  # As a child model's `save()` has.
            Author.objects.create(name="half done")
            raise LookupError
        return result

    with around_titles(database, log), pytest.raises(transaction.TransactionManagementError, match="undone"):
        Title.objects.create(pk=3)
    assert not Author.objects.exists()


def test_a_wrapper_may_catch_an_error_of_its_own_before_a_write(reader, database, write):
    Title.objects.filter(pk=1).delete()
    assert not reader.get()

    def log(execute, *args):
        for pk in (1, 1, 2):
            with suppress(IntegrityError):
                Author.objects.create(pk=pk)
        with suppress(IntegrityError):
            Author.objects.create(pk=2)
        return execute(*args)

    with around_titles(database, log):
        write()
    assert (Author.objects.count(), len(reader.get())) == (2, 1)
