-- Change an entry's expiry. That makes it the user's own: never due, and no longer `loaded`.
-- KEYS: entry, companions.  ARGV: TOUCH (no expiry), PERSIST, PEXPIRE or PEXPIREAT; its time.
-- Reply: 1, 0, or the stored bytes if their tags must be checked and extended.
-- include: trailer writing
local tail, before = tail_of(KEYS[1]), redis.call('PTTL', KEYS[1])
revoke(1)
if has_flag(tail, ABSENT) then
  redis.call('DEL', KEYS[1])
  return 0
end

local changed
if ARGV[1] == 'TOUCH' or ARGV[1] == 'PERSIST' then
  changed = redis.call('PERSIST', KEYS[1])
  if ARGV[1] == 'TOUCH' and before ~= -2 then changed = 1 end
else
  changed = redis.call(ARGV[1], KEYS[1], ARGV[2])
end
local after = redis.call('PTTL', KEYS[1])
if changed == 0 or after == -2 or not is_envelope(tail) then return changed end

-- The timeout less the TTL must stay the entry's age, which a replayed delete goes by.
-- One that had no expiry has no known age: it counts as a day old, unless it may be a lock.
local age = 86400000
if before >= 0 then
  age = math.max(0, timeout_of(tail) - before)
elseif has_flag(tail, ADDED) then
  age = 0
end
local timeout = after < 0 and 0 or after + age
local fields = ''
for _ = 1, WINDOW_AT - TIMEOUT_AT do
  fields = string.char(timeout % 256) .. fields
  timeout = math.floor(timeout / 256)
end
local flags = string.byte(tail, FLAGS_AT + 1) - (has_flag(tail, LOADED) and LOADED or 0)
local no_window = string.rep('\0', LOAD_TIME_AT - WINDOW_AT)
fields = fields .. no_window .. string.sub(tail, LOAD_TIME_AT + 1, FLAGS_AT) .. string.char(flags)
redis.call('SETRANGE', KEYS[1], redis.call('STRLEN', KEYS[1]) - TRAILER_SIZE + TIMEOUT_AT, fields)
return has_flag(tail, TAGGED) and redis.call('GET', KEYS[1]) or 1
