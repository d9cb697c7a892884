"""Stands in for a search server, which finds one page of a category's products."""

from haystack.backends import BaseEngine
from haystack.backends.simple_backend import SimpleSearchBackend, SimpleSearchQuery
from haystack.models import SearchResult
from oscar.core.loading import get_model

EVERYTHING = "*"


class Query(SimpleSearchQuery):
    def build_query(self):
        return " ".join(map(str, _categories_in(self.query_filter))) or EVERYTHING


def _categories_in(node):
    for child in node.children:
        if not isinstance(child, tuple):
            yield from _categories_in(child)
        elif child[0] == "category__in":
            yield from child[1]


class Backend(SimpleSearchBackend):
    def search(self, query_string, start_offset=0, end_offset=None, **kwargs):
        products = get_model("catalogue", "Product").objects.order_by("pk")
        if query_string != EVERYTHING:
            products = products.filter(categories__in=query_string.split())
        found = list(products.values_list("pk", flat=True))
        results = [SearchResult("catalogue", "product", pk, score=0) for pk in found[start_offset:end_offset]]
        return {"results": results, "hits": len(found)}


class Engine(BaseEngine):
    backend, query = Backend, Query
