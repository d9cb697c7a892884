"""Another process changes a table whose shape this one remembers. The site's writes must work as without tracking."""

from contextlib import closing, contextmanager
from unittest import mock

import pytest
from django.db import DatabaseError, DataError, IntegrityError, connections, transaction
from django.db.models import F
from django.db.models.expressions import RawSQL
from django.db.transaction import TransactionManagementError

from django_resicache._database import schema
from tests.library.models import Author, Review, Title

from .writing import Reader, ended, readers


@pytest.fixture
def tracked(make_cache, database):
    cache = make_cache("default", TRACK="__all__")
    Author.objects.create(pk=1)
    Review.objects.create(pk=1)
    with transaction.atomic(database):  # In autocommit they might be marked first, which is other SQL.
        Author.objects.filter(pk=1).update(rank=0)
        Review.objects.filter(pk=1).update(stars=0)
    return cache


@contextmanager
def changed_unseen(database, change, undo):
    def run(statements):
        with closing(connections[database].connection.cursor()) as cursor:
            for statement in statements:
                cursor.execute(statement)

    run(change)
    try:
        yield
    finally:
        run(undo)
        schema.forget(keep_links=True)


def without_a_keyed_column(database):
    rename = "ALTER TABLE library_author RENAME COLUMN {} TO {}"
    return changed_unseen(
        database, [rename.format("mentor_id", "former_id")], [rename.format("former_id", "mentor_id")]
    )


@pytest.mark.parametrize("condition", [{"pk": 1}, {"name": ""}], ids=["by key", "by condition"])
def test_a_keyed_column_that_has_gone_fails_no_write(tracked, database, condition):
    def rank():
        return Author.objects.values_list("rank", flat=True).get(pk=1)

    assert tracked.get_or_set("rank", rank) == 0
    with without_a_keyed_column(database):
        assert Author.objects.filter(**condition).update(rank=F("rank") + 1) == 1
        assert tracked.get_or_set("rank", rank) == 1


@pytest.mark.databases("postgres", "mariadb")
@pytest.mark.parametrize("condition", [{"pk": 1}, {"stars": 0}], ids=["by key", "by condition"])
def test_a_table_that_is_renamed_behind_a_view_fails_no_write(tracked, database, condition):
    reader = Reader(tracked, Review.objects.filter(pk=1))
    change = ["ALTER TABLE library_review RENAME TO renamed", "CREATE VIEW library_review AS SELECT * FROM renamed"]
    with changed_unseen(database, change, ["DROP VIEW library_review", "ALTER TABLE renamed RENAME TO library_review"]):
        assert Review.objects.filter(**condition).update(stars=F("stars") + 1, title=None) == 1
        assert reader.get()[0]["stars"] == 1


def test_a_transaction_survives_a_statement_that_is_new_to_this_process(tracked, database):
    with without_a_keyed_column(database), transaction.atomic(database):
        Review.objects.filter(pk=1).update(stars=1)
        Author.objects.filter(pk=1).update(name="new")
    assert (Review.objects.get().stars, Author.objects.get().name) == (1, "new")


def test_a_transaction_survives_a_statement_that_the_server_has_accepted_before(tracked, database):
    with without_a_keyed_column(database), transaction.atomic(database):
        Review.objects.filter(pk=1).update(stars=F("stars") + 1)
        Author.objects.filter(pk=1).update(rank=1)
    assert (Review.objects.get().stars, Author.objects.get().rank) == (1, 1)


DRIVERS = {
    "plain": {},
    "logged": {},
    "server-side binding": {"server_side_binding": True},
    "prepared": {"server_side_binding": True, "prepare_threshold": 0},
}


@pytest.fixture(params=DRIVERS)
def clerk(request, tracked, database):
    """The connection has an ordinary role. Gives a function by which the tables' owner runs SQL in another session."""
    connection = connections[database]
    with connection.Database.connect(**connection.get_connection_params(), autocommit=True) as owner:
        owner.execute("CREATE ROLE clerk; GRANT ALL ON ALL TABLES IN SCHEMA public TO clerk")
        options = {"assume_role": "clerk", **DRIVERS[request.param]}
        connection.close()
        with (
            mock.patch.dict(connection.settings_dict["OPTIONS"], options),
            mock.patch.object(connection, "force_debug_cursor", request.param == "logged"),
        ):
            schema.forget()
            yield owner.execute
            connection.close()
        owner.execute("DROP OWNED BY clerk; DROP ROLE clerk")
    schema.forget()


CHANGES = {  # Each with the SQL that undoes it.
    "renamed": (
        "ALTER TABLE library_review RENAME title_id TO kept",
        "ALTER TABLE library_review RENAME kept TO title_id",
    ),
    "revoked": (
        "REVOKE SELECT ON library_review FROM clerk; GRANT SELECT (id, stars) ON library_review TO clerk",
        "GRANT SELECT ON library_review TO clerk",
    ),
    "behind a view": (
        "ALTER TABLE library_review RENAME TO renamed; CREATE VIEW library_review AS SELECT * FROM renamed;"
        "GRANT ALL ON library_review TO clerk",
        "DROP VIEW library_review; ALTER TABLE renamed RENAME TO library_review",
    ),
    "given a rule": (
        "CREATE RULE tell AS ON UPDATE TO library_review DO ALSO NOTIFY reviews",
        "DROP RULE tell ON library_review",
    ),
}


@pytest.mark.databases("postgres")
@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("condition", [{"pk": 1}, {"stars__lt": 9}], ids=["by key", "by condition"])
def test_another_processs_migration_or_revoke_fails_no_transaction(tracked, database, clerk, change, condition):
    def write():
        with transaction.atomic(database):
            Author.objects.filter(pk=1).update(rank=F("rank") + 1)
            assert Review.objects.filter(**condition).update(stars=F("stars") + 1) == 1
            assert Review.objects.filter(pk=0).delete()[0] == 0

    def stars():
        return tracked.get_or_set("stars", lambda: Review.objects.values_list("stars", flat=True).get(pk=1))

    write()
    write()
    assert stars() == 2
    do, undo = CHANGES[change]
    clerk(do)
    try:
        write()
        assert (stars(), Author.objects.get().rank) == (3, 3)
    finally:
        clerk(undo)


@pytest.mark.databases("postgres")
def test_a_revoke_in_mid_transaction_fails_no_save(tracked, database, clerk):
    with transaction.atomic(database):
        Author.objects.filter(pk=1).update(rank=1)
        Review(pk=1, stars=1).save()
        clerk(CHANGES["revoked"][0])
        Review(pk=1, stars=2).save()
    assert (Review.objects.values_list("stars").get(), Author.objects.get().rank) == ((2,), 1)


@pytest.mark.databases("postgres")
def test_a_checked_write_of_a_locked_row_spares_other_rows(tracked, database, clerk):
    for pk in (1, 2, 3):
        Title.objects.create(pk=pk, slug=f"t{pk}")
    Review(pk=1, title_id=2).save()
    with transaction.atomic(database):
        Review(pk=1, title_id=1).save()
    by_title = readers(tracked, Review, "title", (1, 2, 3))
    connections[database].queries_log.clear()
    with transaction.atomic(database):
        review = Review.objects.select_for_update().get(pk=1)
        review.title_id = 2
        review.save()
    assert not [query for query in connections[database].queries if "SAVEPOINT" in query["sql"]]
    assert ended(by_title) == [True, True, False]


@pytest.mark.databases("postgres")
def test_the_sites_own_error_behind_a_check_still_fails_its_transaction(tracked, database, clerk):
    def write():
        with transaction.atomic(database):
            Author.objects.filter(pk=1).update(rank=F("rank") + 1)
            Review.objects.filter(pk=1).update(stars=F("stars") + 1)

    write()
    clerk("REVOKE ALL ON library_review FROM clerk")
    with pytest.raises(DatabaseError, match="permission denied for table library_review"):
        write()
    assert Author.objects.get().rank == 1


@pytest.mark.databases("postgres")
def test_an_error_that_the_check_does_not_foresee_is_raised_as_it_is(tracked, database):
    def write():
        with transaction.atomic(database):
            Review.objects.filter(pk=1).update(stars=F("stars") + 1)
            Author.objects.filter(pk=1).update(name="new", rank=1)

    write()
    rename = "ALTER TABLE library_author RENAME {} TO {}"
    renamed = changed_unseen(database, [rename.format("rank", "grade")], [rename.format("grade", "rank")])
    with renamed, pytest.raises(DatabaseError, match='column "rank"'):
        write()
    assert Review.objects.get().stars == 1


@pytest.mark.databases("postgres")
def test_a_write_in_a_broken_transaction_raises_djangos_own_error(tracked, database, clerk):
    with transaction.atomic(database):
        Review.objects.filter(pk=1).update(stars=1)
        with pytest.raises(IntegrityError):
            Author.objects.create(pk=1)
        with pytest.raises(TransactionManagementError):
            Review.objects.filter(pk=1).update(stars=2)


@pytest.mark.databases("postgres")
def test_an_error_quotes_the_sites_statement_without_the_check(tracked, database):
    with transaction.atomic(database):
        Review.objects.filter(pk=1).update(stars=RawSQL("%s", ["1"]))
        with pytest.raises(DataError, match=r'LINE \d: UPDATE "library_review" SET'):
            Review.objects.filter(pk=1).update(stars=RawSQL("%s", ["one"]))


def test_a_percent_sign_in_the_primary_keys_name_fails_no_write(tracked, database):
    def starred():
        return tracked.get_or_set("starred", Review.objects.filter(stars=1).count)

    rename, name = "ALTER TABLE library_review RENAME COLUMN {} TO {}", connections[database].ops.quote_name("a%z")
    with changed_unseen(database, [rename.format("id", name)], [rename.format(name, "id")]):
        schema.forget()
        assert starred() == 0
        assert Review.objects.filter(stars=0).update(stars=1) == 1
        assert starred() == 1


@pytest.mark.databases("postgres")
def test_a_percent_sign_in_an_assigned_columns_name_passes_the_check(tracked, database, clerk):
    Title.objects.create(pk=1)
    clerk('ALTER TABLE library_review ADD "a%z" integer')
    try:
        with mock.patch.object(Review._meta.get_field("stars"), "column", "a%%z"):
            reader = Reader(tracked, Review.objects.filter(title=1))
            with transaction.atomic(database):
                for stars in (1, 2, 3):
                    Review.objects.filter(pk=1).update(stars=stars)
            assert not reader.was_ended()
    finally:
        clerk('ALTER TABLE library_review DROP "a%z"')


def test_the_sites_own_mistake_is_still_raised(tracked, database):
    with without_a_keyed_column(database), pytest.raises(DatabaseError, match="mentor_id"):
        Author.objects.filter(pk=1).update(mentor=None)
