"""The cache's rules, with no knowledge of Django, Redis or Celery.

Start with `steps`, which explains how all logic here is written. `envelope` is the stored format, `validity` decides
whether an entry may be used, and `load/` is the protocol by which a missing value is loaded once.
"""
