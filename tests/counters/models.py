# ruff: noqa: DJ008
from django.db import models

from django_resicache.models import CachedManager


class Post(models.Model):
    title = models.CharField(max_length=40, default="", blank=True)
    views = models.PositiveIntegerField(default=0)
    score = models.FloatField(default=0)
    seen = models.DateTimeField(null=True, blank=True)
    note = models.TextField(default="", blank=True, db_index=True)
    extra = models.JSONField(null=True, blank=True)

    objects = CachedManager(write_behind=["views", "score", "seen", "note", "extra"])


class Draft(Post):
    class Meta:
        proxy = True


class Video(Post):
    objects = CachedManager(write_behind=["views"])


class Reel(Post):
    """A change to it can need two tables' rows."""

    plays = models.IntegerField(default=0)

    objects = CachedManager(write_behind=["views", "plays"])


class Animal(models.Model):
    """Only its children are cached."""

    visits = models.IntegerField(default=0)


class Cat(Animal):
    objects = CachedManager(write_behind=["visits"])


class Dog(Animal):
    objects = CachedManager(write_behind=["visits"])


class Slot(models.Model):
    place = models.IntegerField()
    box = models.IntegerField(default=0)

    objects = CachedManager(write_behind=["place"])

    class Meta:
        required_db_vendor = "postgresql"
        constraints = [
            models.UniqueConstraint(
                fields=["box", "place"], name="one_per_place", deferrable=models.Deferrable.DEFERRED
            )
        ]


class Ticket(models.Model):
    objects = CachedManager(bloom=1000)
