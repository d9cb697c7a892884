"""A page as it is stored and sent, and the rules of HTTP. Start with `stored_page.py`.

stored_page.py  the record that is stored, and the response that a request gets from it
freshness.py    what a response's own headers allow
validators.py   whether its `ETag` and its date may answer a conditional request
attributes.py   keeps what decorators have set on a response
headers.py      reads and writes a hit's headers
copying.py      gives each hit its own copy of a page that the process has kept
status.py       says what became of a request, and why
"""
