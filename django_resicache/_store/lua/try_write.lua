-- Find out whether the server takes a script's write, as a load's commit needs.
-- KEYS: a key that nothing reads.  ARGV: bytes that only take up memory, as a value on its way in does.  Reply: 1.
redis.call('SET', KEYS[1], '', 'PX', '1')
return 1
