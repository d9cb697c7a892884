"""`TRACK`: a load depends on the tables, and where it can the rows, that it read; a write ends those dependencies.

Start with `tables`, which says what is tracked and how a row's value is spelled in a tag. `reads` turns each query of
a load into tags, with the help of `selects`. `_store/data_tags.py` has the kinds of tag.

`statements` sees each ORM write, `probes` and `changed_rows` learn which rows it changed, and `writes` ends their tags.
"""
