"""What an operator can ask of a cache, and do to it. Each operation returns typed data and prints nothing.

Start with `keyspace.Keyspace`, one alias's keys, which most operations take as their first argument.

- `listing`: list entries, or inspect one. `inspection` works out the state of each, and `entry_tags`
  words its tags.
- `memory`: what fills Redis.
- `stats`: the counters of all processes.
- `figures`: the same by view, fragment, function and model, with advice. `labels` has its words.
- `servers`: which servers answer, found out quickly, and their memory.
- `doctor`: checks of the settings, the servers and a worker.
- `purge`: count entries and remove them. `model_tags` has the tags that stand for a model.
- `explain` and `crawl`: what the cache would do with one page, or a site. `visits` makes their requests,
  `time_limit` bounds those, and `dry_run` takes them back.
- `flush` and `bloom`: the models' write-behind queues and Bloom filters.
- `masking`: hides the session ids in keys.

`_ops/command/` prints the results. Unlike a site's calls, an operation raises `RedisError` in an outage.
"""
