"""A process of the site: a Celery worker, or one that answers each line of input with that expression's value."""

import json
import os
import sys
import traceback
from pathlib import Path

import django
from celery import Celery
from django.conf import settings

settings.configure(**json.loads(os.environ["SITE_SETTINGS"]))
app = Celery("site", broker=settings.CELERY_BROKER_URL)
app.set_default()
django.setup()

import django_resicache  # noqa: E402

from . import code  # noqa: E402

assert Path(django_resicache.__file__).parents[1] == Path(settings.RELEASE_TREE), django_resicache.__file__

if sys.argv[1:] == ["worker"]:
    alone = ["--without-gossip", "--without-mingle", "--without-heartbeat"]
    app.worker_main(["--quiet", "worker", "--pool=solo", *alone])
else:
    for line in sys.stdin:
        try:
            answer = {"value": eval(line, vars(code))}
        except Exception:
            answer = {"error": traceback.format_exc()}
        print(json.dumps(answer, default=str), flush=True)
