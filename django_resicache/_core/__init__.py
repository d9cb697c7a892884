"""Envelope, policy and the load protocol. Imports neither Django, redis nor Celery."""
