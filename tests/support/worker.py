"""A real Celery worker process. Run as a module, this file is that worker."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager

from celery import Celery

from tests import ROOT

QUEUE, OUTCOMES = "celery", "outcomes"


def celery_app(broker_url, **conf):
    app = Celery("tests", broker=broker_url, set_as_current=False, fixups=[])
    app.conf.update(conf)
    return app


class Worker:
    """Takes tasks from `broker`, a RedisServer, and reports there how each ended."""

    def __init__(self, broker, caches, **conf):
        self._broker = broker
        self._given = json.dumps({"broker": broker.url, "caches": caches, "conf": conf})

    @contextmanager
    def running(self):
        environment = os.environ | {"WORKER_SETTINGS": self._given, "C_FORCE_ROOT": "1"}  # For pickle, in CI.
        environment.pop("DJANGO_SETTINGS_MODULE", None)
        command = [sys.executable, "-m", __name__]
        with subprocess.Popen(command, env=environment, cwd=ROOT) as process:
            try:
                yield self
            finally:
                process.kill()

    def outcome(self):
        reply = None
        for _ in range(60):
            if reply := self._broker.client.blpop(OUTCOMES, 1):
                break
        assert reply, "The worker ran no task"
        return reply[1].decode()


def main():
    import django
    import redis
    from celery.signals import task_postrun
    from django.conf import settings

    given = json.loads(os.environ["WORKER_SETTINGS"])
    settings.configure(CACHES=given["caches"], INSTALLED_APPS=["django_resicache"], SECRET_KEY="for tests only")
    django.setup()
    reports = redis.Redis.from_url(given["broker"])
    task_postrun.connect(lambda retval, **_: reports.rpush(OUTCOMES, str(retval)), weak=False)
    quiet = ["--without-gossip", "--without-mingle", "--without-heartbeat", "--loglevel=WARNING"]
    celery_app(given["broker"], **given["conf"]).worker_main(["--quiet", "worker", "--pool=solo", *quiet])


if __name__ == "__main__":
    main()
