# ruff: noqa: DJ001, DJ008
import uuid
from base64 import b64decode, b64encode
from contextvars import ContextVar

from django.contrib.contenttypes.fields import GenericForeignKey, GenericRelation
from django.core.exceptions import EmptyResultSet
from django.db import models
from django.db.models import F, lookups

from django_resicache.models import CachedManager

current_tenant = ContextVar("current_tenant", default=0)


class Category(models.Model):
    name = models.CharField(max_length=50, default="")


class Label(models.Model):
    objects = CachedManager()


class Product(models.Model):
    name = models.CharField(max_length=50, default="")
    slug = models.SlugField(unique=True, null=True)
    price = models.IntegerField(default=0)
    category = models.ForeignKey(Category, models.SET_NULL, null=True, related_name="products")
    labels = models.ManyToManyField(Label, through="Labelling")
    notes = GenericRelation("Note")

    objects = CachedManager(lookups=["slug"])


class Offer(Product):
    class Meta:
        proxy = True


class Book(Product):
    pages = models.IntegerField(default=0)


class Labelling(models.Model):
    product = models.ForeignKey(Product, models.CASCADE)
    label = models.ForeignKey(Label, models.CASCADE)

    objects = CachedManager()


class Note(models.Model):
    content_type = models.ForeignKey("contenttypes.ContentType", models.CASCADE)
    object_id = models.IntegerField()
    subject = GenericForeignKey()

    objects = CachedManager()


class Stock(models.Model):
    count = models.IntegerField(db_default=7)
    place = models.CharField(max_length=50, default="")
    double = models.GeneratedField(expression=F("count") * 2, output_field=models.IntegerField(), db_persist=True)

    objects = CachedManager(strategy="write-through")


class Article(models.Model):
    title = models.CharField(max_length=50, default="")
    views = models.IntegerField(default=0)
    likes = models.IntegerField(default=0)
    last_seen = models.DateTimeField(null=True)

    objects = CachedManager(write_behind=["views", "likes", "last_seen"])


class Ticket(models.Model):
    name = models.CharField(max_length=50, default="")

    objects = CachedManager(bloom=True)


class Voucher(models.Model):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    value = models.IntegerField(default=0)

    objects = CachedManager()


class Line(models.Model):
    pk = models.CompositePrimaryKey("order", "position")
    order = models.IntegerField()
    position = models.IntegerField()
    value = models.IntegerField(default=0)

    objects = CachedManager()


class VisibleManager(CachedManager):
    def get_queryset(self):
        return super().get_queryset().filter(deleted=False, tenant=current_tenant.get())


class Document(models.Model):
    code = models.IntegerField(unique=True, null=True)
    tenant = models.IntegerField(default=0)
    deleted = models.BooleanField(default=False)
    rank = models.IntegerField(null=True)
    state = models.CharField(max_length=10, null=True)
    price = models.DecimalField(max_digits=6, decimal_places=2, null=True)
    day = models.DateField(null=True)
    category = models.ForeignKey(Category, models.CASCADE, null=True)

    objects = CachedManager(lookups=["code"])
    visible = VisibleManager(lookups=["code"])


class Shelf(models.Model):
    pass


class Box(models.Model):
    shelf = models.ForeignKey(Shelf, getattr(models, "DB_CASCADE", models.CASCADE))


class Part(models.Model):
    box = models.ForeignKey(Box, getattr(models, "DB_CASCADE", models.CASCADE))

    objects = CachedManager()


class GiftVoucher(Voucher):
    pass


class CheapOriginalManager(CachedManager):
    def get_queryset(self):
        return super().get_queryset().filter(original__price=1)


class Copy(Product):
    """Reaches its parent's table in two ways."""

    original = models.ForeignKey(Product, models.CASCADE, related_name="copies")

    objects = CachedManager()
    of_cheap = CheapOriginalManager()


class Member(models.Model):
    """A test makes the table, since PostgreSQL must be given the collation first."""

    handle = models.CharField(max_length=50, primary_key=True, db_collation="nocase")
    email = models.CharField(max_length=50, unique=True, db_collation="nocase")

    objects = CachedManager(lookups=["email"])

    class Meta:
        managed = False


class Word(models.Model):
    text = models.CharField(max_length=50, primary_key=True)
    alias = models.CharField(max_length=50, unique=True, null=True)
    uses = models.IntegerField(default=0)

    objects = CachedManager(lookups=["alias"])


class AnyCaseField(models.CharField):
    def get_lookup(self, name):
        return super().get_lookup("iexact" if name == "exact" else name)


class SealedField(models.CharField):
    """Stands for a field that encrypts its column."""

    def get_db_prep_value(self, value, connection, prepared=False):
        return value and b64encode(value.encode()).decode()

    def from_db_value(self, value, expression, connection):
        return value and b64decode(value).decode()


class Person(models.Model):
    name = AnyCaseField(max_length=50, unique=True, null=True)
    secret = SealedField(max_length=100, unique=True, null=True)

    objects = CachedManager(lookups=["name", "secret"])


class CodeField(models.IntegerField):
    """Found by a code such as "c1", and never by the number that it stores, as with django-hashid-field."""

    def from_db_value(self, value, expression, connection):
        return f"c{value}"

    def get_prep_value(self, value):
        return int(str(value).removeprefix("c"))


@CodeField.register_lookup
class ExactCode(lookups.Exact):
    prepare_rhs = False

    def get_db_prep_lookup(self, value, connection):
        if not str(value).startswith("c"):
            raise EmptyResultSet
        return "%s", [self.lhs.output_field.get_prep_value(value)]


class Invoice(models.Model):
    id = CodeField(primary_key=True)
    total = models.IntegerField(default=0)

    objects = CachedManager()


class Heading(models.Model):
    """A test makes it a view."""

    name = models.CharField(max_length=50)

    objects = CachedManager()

    class Meta:
        managed = False


class Tariff(models.Model):
    """A test makes the table, with a foreign key that Django doesn't know of."""

    objects = CachedManager()

    class Meta:
        managed = False
