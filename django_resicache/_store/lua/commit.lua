-- Store a loaded value, if its token still stands and the entry is absent or the one that the caller saw.
-- KEYS: entry, lease, stale copy.
-- ARGV: token, the tail seen, value, TTL in ms (0: none), the stale copy's TTL (0: keep none), its suffix.
-- Reply: 1, or {what is stored instead, its TTL}.
-- include: trailer writing
local tail = tail_of(KEYS[1])
local entitled = redis.call('HGET', KEYS[2], 'token') == ARGV[1]
if entitled and (tail == '' or tail == ARGV[2]) then
  put(KEYS[1], ARGV[3], ARGV[4])
  revoke(1)
  if ARGV[5] ~= '0' then put(KEYS[3], ARGV[3] .. ARGV[6], ARGV[5]) end
  return 1
end
if entitled then revoke(1) end  -- The writer does not run this backend, and could not revoke.
return {tail and redis.call('GET', KEYS[1]) or false, redis.call('PTTL', KEYS[1])}
