"""The load protocol: how one caller loads a missing value while the others wait, and what stops a stale fill.

Start with `protocol`, which reads, merges, claims and waits. `filling` runs the loader and commits. `ports` says what
they need from the layers above, and `scope` follows a running load.
"""
