"""A writer that is killed as soon as the database has committed. Its argument is "orm" or "raw"."""

import json
import os
import signal
import sys

import django
from django.conf import settings
from django.db import connections


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def die_after_statement(execute, sql, *rest):
    result = execute(sql, *rest)
    if sql.startswith(("UPDATE", "INSERT")):
        die()
    return result


if __name__ == "__main__":
    settings.configure(INSTALLED_APPS=["django_resicache", "tests.counters"], **json.loads(sys.argv[2]))
    django.setup()
    from tests.counters.models import Post
    from tests.models.helpers import just_after_commit

    connection = connections["default"]
    connection.ensure_connection()
    if sys.argv[1] == "orm":
        with just_after_commit("default", die):
            Post.objects.filter(pk=1).update(title="new")
    else:
        with connection.execute_wrapper(die_after_statement), connection.cursor() as cursor:
            cursor.execute("UPDATE counters_post SET title = 'new'")
