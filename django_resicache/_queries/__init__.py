"""`QUERIES`: an ordinary ORM read is a tracked load, and its rows are stored as the database sent them.

Start with `answering`. A read goes to the database if `exemptions`, `eligibility`, `visibility` or `keys` has a reason,
if it names a temporary table, or if `payoff` expects a miss.
"""
