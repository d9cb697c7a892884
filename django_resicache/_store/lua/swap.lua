-- Replace an entry's bytes if they are unchanged, and keep its TTL.
-- KEYS: entry, companions.  ARGV: the old bytes, the new.  Reply: 1 or 0.
-- include: writing
if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
redis.call('SET', KEYS[1], ARGV[2], 'KEEPTTL')
revoke(1)
return 1
