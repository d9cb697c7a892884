-- Write an entry only if there is none. A lease is no reason to refuse.
-- KEYS: entry, companions.  ARGV: TTL in ms (0: none), value, the tail of an entry known to be dead.
-- Reply: 1, 0, or the stored bytes if their tags must be checked first.
-- include: trailer writing
if redis.call('EXISTS', KEYS[1]) == 1 then
  local tail = tail_of(KEYS[1])
  if not has_flag(tail, ABSENT) and (tail ~= ARGV[3] or tail == '') then
    return has_flag(tail, TAGGED) and redis.call('GET', KEYS[1]) or 0
  end
end
put(KEYS[1], ARGV[2], ARGV[1])
revoke(1)
return 1
