-- Give the id by which the outbox's rows name this Redis. If it has none, it takes the one that is offered.
-- KEYS: the id's key.  ARGV: the offered id.  Reply: the id.
local id = redis.call('GET', KEYS[1])
if id then return id end
redis.call('DEL', KEYS[1]) -- After a DEL, a script may pass the memory limit.
redis.call('SET', KEYS[1], ARGV[1])
return ARGV[1]
