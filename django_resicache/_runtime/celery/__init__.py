"""Publishes the tasks of "async" early expiration. Start with `publisher.py`; only `broker.py` imports Celery."""
