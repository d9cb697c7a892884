-- Deliver an invalidation late, without taking away a lock, a limit or a session that came after it.
-- KEYS: entry, companions.  ARGV: what failed (set, delete, pattern or tag), how many ms ago.  Reply: 1 if deleted.
-- include: trailer writing
local failed, mark, ttl = ARGV[1], mark_of(KEYS[1]), redis.call('PTTL', KEYS[1])
revoke(1)

local goes = failed == 'tag' or has_flag(mark, LOADED)
if not goes and failed ~= 'set' then
  if ttl >= 0 then
    goes = is_envelope(mark) and timeout_of(mark) - ttl >= tonumber(ARGV[2])  -- A bare value's age is unknown.
  else
    -- It would stay wrong for ever. But a pattern never named this key, which may be somebody's lock.
    goes = failed == 'delete' or (is_envelope(mark) and not has_flag(mark, ADDED))
  end
end
return goes and redis.call('UNLINK', KEYS[1]) or 0
