# ruff: noqa: DJ001, DJ008
from django.db import models

from django_resicache.models import CachedManager


class Product(models.Model):
    slug = models.SlugField(unique=True, null=True)
    price = models.IntegerField(default=0)

    objects = CachedManager(lookups=["slug"])
    on_cluster = CachedManager(lookups=["slug"], cache="cluster")
    on_restricted = CachedManager(lookups=["slug"], cache="restricted")


class Stock(models.Model):
    count = models.IntegerField(default=0)

    objects = CachedManager(strategy="write-through")


class Post(models.Model):
    views = models.IntegerField(default=0)
    note = models.TextField(default="")

    objects = CachedManager(write_behind=["views", "note"])


class Shelf(models.Model):
    pass


class Review(models.Model):
    shelf = models.ForeignKey(Shelf, models.DO_NOTHING, db_constraint=False)  # So that no test has to make a shelf.
    text = models.TextField()


class Article(models.Model):
    section = models.SlugField()
    text = models.TextField()


class Ticket(models.Model):
    objects = CachedManager(bloom=1000)
