"""From a write to the tags that it ends.

Start with `add_tags` in `change_tags`, which every write goes through. `sources` describes each kind of write to it,
and `followed` knows which tables matter. `compilers` sees the ORM's statements, and `probes` learns their rows.
`sending` sends them, and `marking_first` is a quicker way for an UPDATE of one row.
"""
