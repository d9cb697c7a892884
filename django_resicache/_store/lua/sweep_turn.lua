-- Take or keep the one right to sweep after a change of identity, and note how far the sweep has come.
-- KEYS: the record; see identity.lua.
-- ARGV: the caller's id; its turn's life in ms; the change that it has swept for and SCAN's new cursor, or '' and ''.
-- Reply: {change, cursor} to go on from, or {} if the sweep is done or somebody else's.
-- include: tag_value
local caller, life_ms, swept_change, new_cursor = unpack(ARGV)
local change, cursor, sweeper, sweeper_until =
  unpack(redis.call('HMGET', KEYS[1], 'change', 'cursor', 'sweeper', 'sweeper_until'))
if not cursor or (sweeper ~= caller and tonumber(sweeper_until) > now_ms()) then return {} end

redis.call('HDEL', KEYS[1], 'cursor')  -- First, so that a full server allows the rest.
if swept_change == change and sweeper == caller then
  if new_cursor == '0' then return {} end
  cursor = new_cursor
end
redis.call('HSET', KEYS[1], 'cursor', cursor, 'sweeper', caller, 'sweeper_until', string.format('%d', now_ms() + life_ms))
return {change, cursor}
