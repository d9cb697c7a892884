"""Invalidations that Redis could not take, kept in the site's database so that they outlive their process.

Start with `courier.py`, which decides when rows are written, read and deleted. It uses:

    model.py      the table, for Django's migrations
    rows.py       pending invalidations as rows, and back
    table.py      the SQL
    databases.py  which databases may hold the table, and short-lived connections to them

Nothing here sends an invalidation. Rows are put into the process's journal, which does.
"""
