"""What was read of a request, and who may see the result. Start with `visitor.py`.

visitor.py             a request's values of the items that a page has read
stand_ins.py           sees each read of a header or a cookie, from when the request is built
reads.py               keeps those that count
session_reads.py       does both for the session
privacy.py             the traces of a user, a CSRF token, a nonce or a message
self_test.py           makes sure that this Django still leaves those traces
earlier_attributes.py  what middleware leaves on the request, which is compared if the view reads it
attribute_values.py    makes the digest by which such a value is compared
view_attributes.py     what a view sets on the request, which a hit restores
bookkeeping.py         the private attributes that need neither
csrf_subclasses.py     a subclass of Django's CSRF middleware reads its cookie as freely as Django does
host.py                recalls what `get_host` gives
urlconf.py             has a process declare its pages before it builds its first request
"""
