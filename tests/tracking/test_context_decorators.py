"""What `TRACK` means for `@cached` and `cache_page`."""

import pytest
from asgiref.sync import async_to_sync, sync_to_async
from django.db.models import Count, Prefetch
from django.http import HttpResponse
from django.template import engines
from django.template.response import SimpleTemplateResponse
from django.test import RequestFactory

from django_resicache import add_tags
from django_resicache.decorators import cache_page, cached
from tests.library.models import Novel, Title
from tests.shop.models import Category, Product
from tests.support.callers import set_ttl

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture
def backend(make_cache):
    return make_cache("default", TRACK="__all__")


@pytest.fixture
def tea(backend):
    return Category.objects.create(name="tea")


def name():
    return Category.objects.get().name


@pytest.fixture(params=["sync", "async"])
def function_of(request):
    def make(body, **options):
        decorate = cached(60, name="f", **options)
        if request.param == "sync":
            return decorate(body)

        @decorate
        async def coroutine(*args):
            return await sync_to_async(body)(*args)

        return async_to_sync(coroutine)

    return make


@pytest.fixture(params=["sync", "async", "sync template", "async template"])
def page_of(request):
    def make(body, **options):
        def view(http_request):
            if "template" in request.param:
                return SimpleTemplateResponse(engines["django"].from_string("{{ body }}"), {"body": body})
            return HttpResponse(body())

        async def async_view(http_request):
            return await sync_to_async(view)(http_request)

        decorate = cache_page(600, jitter=0, **options)
        page = async_to_sync(decorate(async_view)) if "async" in request.param else decorate(view)

        def get(**headers):
            response = page(RequestFactory().get("/", headers=headers))
            return response if getattr(response, "is_rendered", True) else response.render()

        return get

    return make


@pytest.mark.parametrize(("track", "after"), [(True, "coffee"), (False, "tea")])
def test_track_decides_whether_a_write_shows(tea, function_of, track, after):
    function = function_of(name, track=track)
    assert function() == "tea"
    Category.objects.update(name="coffee")
    assert function() == after


@pytest.mark.parametrize(
    ("track", "after", "control"), [(True, b"coffee", "max-age=0"), (False, b"tea", "max-age=600")]
)
def test_a_tracked_page_follows_its_rows_and_is_revalidated(tea, page_of, track, after, control):
    get = page_of(name, track=track)
    miss, hit = get(), get()
    assert "hit" in hit["Cache-Status"]
    assert miss["Cache-Control"] == hit["Cache-Control"] == control
    assert get(if_none_match=hit["ETag"]).status_code == 304
    Category.objects.update(name="coffee")
    assert get().content == after


def test_a_page_that_read_no_table_is_kept_by_browsers(backend, page_of):
    assert page_of(lambda: "constant")()["Cache-Control"] == "max-age=600"


def test_browser_timeout_counts_from_each_response(tea, backend, page_of):
    get = page_of(name, browser_timeout=30)
    assert get()["Cache-Control"] == "max-age=30"
    set_ttl(backend, backend.keys("resicache.page*")[0], 500_000)
    hit = get()
    assert int(hit["Age"]) >= 100
    assert hit["Cache-Control"] == f"max-age={int(hit['Age']) + 30}"


@pytest.mark.parametrize("warm", [False, True], ids=["miss", "hit"])
def test_an_inner_functions_dependencies_reach_the_page(tea, page_of, warm):
    inner = cached(60)(name)
    if warm:
        inner()
    get = page_of(lambda: inner())
    get()
    assert "hit" in get()["Cache-Status"]
    Category.objects.update(name="coffee")
    assert get().content == b"coffee"
    inner.invalidate()
    assert "stored" in get()["Cache-Status"]


def test_add_tags_reaches_the_page(backend, page_of):
    get = page_of(lambda: add_tags("late") or "text")
    get()
    assert "hit" in get()["Cache-Status"]
    backend.invalidate_tags("late")
    assert "miss" in get()["Cache-Status"]


def test_a_result_follows_the_instance_that_it_was_given(tea, backend, function_of):
    label = function_of(lambda category: category.name)
    assert (label(tea), label(tea), backend.counters()["load"]) == ("tea", "tea", 1)
    Category.objects.update(name="coffee")
    assert label(Category.objects.get()) == "coffee"


def test_a_result_from_an_old_instance_is_not_stored(tea, function_of):
    label = function_of(lambda categories: categories[0].name)
    Category.objects.update(name="coffee")
    assert label([tea]) == "tea"
    assert label([Category.objects.get()]) == "coffee"


def test_the_rows_that_an_instance_holds_count_too(tea, function_of):
    Product.objects.create(category=tea)
    label = function_of(lambda product: product.category.name)
    old = Product.objects.select_related("category").get()
    Category.objects.update(name="coffee")
    assert (label(old), label(Product.objects.get())) == ("tea", "coffee")


def test_an_old_prefetch_is_not_stored(tea, function_of):
    count = function_of(lambda category: len(category.products.all()))
    old = Category.objects.prefetch_related("products").get()
    Product.objects.create(category=tea)
    assert (count(old), count(tea)) == (0, 1)


def test_rows_that_were_prefetched_to_an_attribute_count_too(tea, function_of):
    Product.objects.create(category=tea, price=1)
    price = function_of(lambda category: category.best[0].price)
    categories = Category.objects.prefetch_related(Prefetch("products", to_attr="best"))
    assert price(categories.get()) == 1
    Product.objects.update(price=2)
    assert price(categories.get()) == 2


def test_a_related_row_that_was_found_absent_counts_too(backend, function_of):
    is_novel = function_of(lambda title: hasattr(title, "novel"))
    Title.objects.create(pk=1)
    titles = Title.objects.select_related("novel")
    old = titles.get()
    assert not is_novel(old)
    Novel(title_ptr_id=1).save_base(raw=True)
    assert (is_novel(old), is_novel(titles.get())) == (False, True)


def test_a_result_from_an_annotated_instance_is_not_stored(tea, function_of):
    count, categories = function_of(lambda category: category.total), Category.objects.annotate(total=Count("products"))
    assert count(categories.get()) == 0
    Product.objects.create(category=tea)
    assert count(categories.get()) == 1
