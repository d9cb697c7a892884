-- Decide which process publishes the task for a value version.
-- KEYS: entry, task marker.  ARGV: value version.  Reply: 1 to publish; 0 if another did, or the value has changed.
-- include: trailer
local tail, ttl = tail_of(KEYS[1]), redis.call('PTTL', KEYS[1])
if not is_envelope(tail) or version_of(tail) ~= ARGV[1] or ttl <= 0 then return 0 end
if redis.call('GET', KEYS[2]) == ARGV[1] then return 0 end
redis.call('SET', KEYS[2], ARGV[1], 'PX', ttl)
return 1
