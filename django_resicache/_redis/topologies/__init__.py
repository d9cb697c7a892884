"""Which server gets a command. Start with `topology.py`, which has the base class and the single primary.

The others are `sentinel.py` and `cluster.py`, which find their servers through `discovery.py`, and `shards.py`.
`replicas.py` moves a read past a replica that fails, and `slots.py` keeps a key and its companions in one hash slot.
"""
