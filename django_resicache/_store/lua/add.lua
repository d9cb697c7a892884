-- Write an entry only if there is none. A lease is no reason to refuse.
-- KEYS: entry, companions.  ARGV: TTL in ms (0: none), value, the mark of an entry known to be dead.
-- Reply: 1, 0, or the stored bytes if their tags must be checked first.
-- include: trailer writing
if redis.call('EXISTS', KEYS[1]) == 1 then
  local mark = mark_of(KEYS[1])
  if not has_flag(mark, ABSENT) and (mark ~= ARGV[3] or mark == '') then
    return has_flag(mark, TAGGED) and redis.call('GET', KEYS[1]) or 0
  end
end
put(KEYS[1], ARGV[2], ARGV[1])
revoke(1)
return 1
