"""From a `CACHES` entry to checked values. Start with `options.py`; `codecs.py` builds the serializer and signer."""
