"""Stands in for a search server. Haystack's simple backend takes Oscar's filters for words, and finds nothing."""

from haystack.backends.simple_backend import SimpleEngine, SimpleSearchQuery


class EverythingQuery(SimpleSearchQuery):
    def build_query(self):
        return "*"


class Engine(SimpleEngine):
    query = EverythingQuery
