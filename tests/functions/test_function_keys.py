"""The keys of `@cached`: equal for the same call in any process, and different for any other."""

import dataclasses
import datetime as dt
import enum
import os
import subprocess
import sys
import uuid
from collections import OrderedDict
from decimal import Decimal
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
from django.http import QueryDict
from django.utils.functional import SimpleLazyObject

from django_resicache.decorators import cached
from tests import ROOT


@cached
def f(a, b=0, *rest, **named):
    return a in {"a set", "that the compiler", "makes a constant"}


class Size(enum.IntEnum):
    SMALL = 1


@dataclasses.dataclass(frozen=True)
class Point:
    x: object


NOON = dt.datetime(2030, 1, 1, 12)
ATOMS = [
    *(None, 0, 1, True, False, 1.0, -0.0, 0.0, 2**70, Decimal(1), Decimal("1.0"), Size.SMALL, uuid.UUID(int=1)),
    *("", "1", "None", "Ab", "ab", "a:b", "str:1:a", "é", "\ud800", b"1", b"", Path("1"), range(1), Size),
    *(
        NOON,
        NOON.date(),
        NOON.time(),
        NOON.replace(tzinfo=dt.timezone.utc),
        NOON.replace(tzinfo=ZoneInfo("Asia/Tokyo")),
    ),
    *(dt.timedelta(1), *(dt.timezone(dt.timedelta(hours=hours), "IST") for hours in (1, 2))),
]


def closure(captured, **options):
    return cached(**options)(lambda: captured in {"x", "y", "z"})


def sample_keys():
    """Sets and dicts of strings are ordered by the process's hash seed."""
    names = {"a", "b", "a:b", ""}
    values = [*ATOMS, *({(name, atom) for name in names} for atom in ATOMS)]
    values += [[Point(value), (value,), dict.fromkeys(names, value)] for value in values]
    return [*map(f.key, values), closure(frozenset("abc")).key()]


@pytest.mark.parametrize("seed", ["1", "2"])
def test_another_process_makes_the_same_keys(seed):
    code = f"import django; django.setup(); from {__name__} import sample_keys; print(*sample_keys())"
    environment = os.environ | {"PYTHONHASHSEED": seed, "DJANGO_SETTINGS_MODULE": "tests.settings"}
    output = subprocess.check_output([sys.executable, "-c", code], env=environment, cwd=ROOT)
    assert output.decode().split() == sample_keys()


def test_the_spelling_of_a_call_does_not_matter():
    assert f.key(1) == f.key(a=1) == f.key(1, 0) == f.key(b=0, a=1)
    assert f.key(1, x=1, y=2) == f.key(1, y=2, x=1) != f.key(1, x=2, y=1)


def test_calls_that_look_alike_have_different_keys():
    calls = [("a:b", "c"), ("a", "b:c"), (1, None), (1, 0, 2), (1, (0, 2)), *((atom,) for atom in ATOMS)]
    calls += [(QueryDict(query),) for query in ("a=1&a=2", "a=2")]
    calls += [(OrderedDict.fromkeys(names),) for names in ("ab", "ba")]
    assert len({f.key(*call) for call in calls}) == len(calls)


def defined(source, module):
    namespace = {"__name__": module}
    exec(source, namespace)
    return cached(namespace["report"])


def test_functions_of_one_name_have_different_keys():
    same = "def report(): return 1"
    functions = [defined(same, "sales"), defined(same, "stock"), defined("def report(): return 2", "sales")]
    assert len({function.key() for function in functions}) == 3


def test_functions_that_differ_only_in_a_subscript_have_different_keys():
    subscripts = ["1:", "2:", "..., 0", "..., 1", "1:, 0"]
    assert len({defined(f"report = lambda a: a[{text}]", "sales").key(0) for text in subscripts}) == len(subscripts)


def test_closures_are_told_apart_by_what_they_captured():
    assert closure(1).key() == closure(1).key() != closure(2).key()


def test_a_closure_over_something_without_identity_shares_nothing_unless_named():
    thing = object()
    assert closure(thing).key() != closure(thing).key()
    assert closure(thing, name="n").key() == closure(object(), name="n").key()


ENDINGS = {
    "invalidate": (lambda function: function.invalidate(1), [1]),
    "refresh": (lambda function: function.refresh(1), [1]),
    "invalidate_all": (lambda function: function.invalidate_all(), [1, 2]),
}


@pytest.mark.parametrize("options", [{}, {"PROTECT": False}], ids=["protected", "unprotected"])
@pytest.mark.parametrize(("end", "ended"), ENDINGS.values(), ids=ENDINGS)
def test_invalidating_such_a_closure_reaches_its_twin_in_another_process(make_cache, options, end, ended):
    make_cache("default", **options)

    def make(load):
        return cached(lambda number: load(number))

    loads = []
    here, there = make([].append), make(loads.append)
    for number in (1, 2, 1, 2):
        there(number)
    end(here)
    for number in (1, 2):
        there(number)
    assert loads == [1, 2, *ended]


def test_a_closure_over_a_variable_assigned_later_shares_nothing():
    def make(percent):
        function = cached(lambda: rate)
        rate = percent / 100
        return function

    assert make(1).key() != make(2).key()


def test_a_closure_may_refer_to_itself():
    def make():
        @cached
        def countdown(n):
            return n and countdown(n - 1)

        return countdown

    assert make().key(1) == make().key(1)


def test_keys_are_bounded():
    one, two = (cached(name=start + "n" * 1000)(lambda text: text).key("x" * 100_000) for start in "ab")
    assert one != two
    assert len(one) < 200


def test_a_row_is_its_model_database_and_primary_key():
    from django.contrib.auth.models import AnonymousUser, Group, User

    elsewhere = Group(pk=1, name="same")
    elsewhere._state.db = "tenant"
    rows = [Group(pk=1, name="same"), Group(pk=2, name="same"), User(pk=1, username="same"), elsewhere, AnonymousUser()]
    assert len(set(map(f.key, rows))) == len(rows)
    assert f.key(rows[0]) == f.key(Group(pk=1, name="renamed")) == f.key(SimpleLazyObject(lambda: rows[0]))
    for unfit in (Group(name="unsaved"), Group.objects.all()):
        with pytest.raises(TypeError, match="key="):
            f.key(unfit)


class Printable:
    def __repr__(self):
        return "always the same"


circular = []
circular.append(circular)


@pytest.mark.parametrize("value", [object(), Printable(), [{"k": Point(Printable())}], lambda: 1, iter([]), circular])
def test_an_argument_without_identity_is_named_in_the_error(value):
    with pytest.raises(TypeError, match=r'argument "b".*key='):
        f.key(1, value)


def test_a_sentinel_default_needs_no_identity():
    function = cached(name="n")(lambda a=Printable(): a)  # noqa: B008
    assert function.key() != function.key("default")


def test_key_chooses_what_identifies_a_call():
    function = cached(name="n", key=lambda request, page: page)(lambda request, page=1: page)
    assert function.key(object()) == function.key(object(), page=1) != function.key(object(), 2)
    with pytest.raises(TypeError, match="key= returned"):
        function.key(1, object())


def test_what_a_factory_makes_shares_no_key():
    def by_default(thing):
        return cached(60)(lambda thing=thing: thing)

    def by_class():
        class Made:
            @cached(60)
            @classmethod
            def get(cls):
                return cls

        return Made.get

    assert by_default(iter("a")).key() != by_default(iter("b")).key()
    assert by_class().key() != by_class().key()


def test_a_dataclasss_other_attributes_count():
    @dataclasses.dataclass
    class Query:
        text: str

    plain, narrowed = Query("tea"), Query("tea")
    narrowed.shop = 2
    function = cached(60)(lambda query: query)
    assert function.key(plain) != function.key(narrowed)
