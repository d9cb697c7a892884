-- Write an entry only if it exists. The lease goes either way: the writer knows of newer data.
-- KEYS: entry, companions.  ARGV: TTL in ms (0: none), value, the tail of an entry known to be alive.
-- Reply: 1, 0, or the stored bytes if their tags must be checked first.
-- include: trailer writing
local tail = tail_of(KEYS[1])
if has_flag(tail, TAGGED) and tail ~= ARGV[3] then return redis.call('GET', KEYS[1]) end
local exists = redis.call('EXISTS', KEYS[1]) == 1 and not has_flag(tail, ABSENT)
if exists then put(KEYS[1], ARGV[2], ARGV[1]) elseif has_flag(tail, ABSENT) then redis.call('DEL', KEYS[1]) end
revoke(1)
return exists and 1 or 0
