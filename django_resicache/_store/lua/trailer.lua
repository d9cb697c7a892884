-- Included by scripts that look inside an envelope. Each `_AT` is a field's offset in the trailer, counted from 0.
-- from django_resicache._core.envelope import TRAILER_SIZE, ENDING, LOADED, ABSENT, TAGGED, ADDED
-- from django_resicache._core.envelope import VERSION_AT, TIMEOUT_AT, WINDOW_AT, LOAD_TIME_AT, FLAGS_AT

-- The key's last bytes: '' if it is absent, nil if it is not a string. The cost doesn't depend on the value's size.
local function tail_of(key)
  local tail = redis.pcall('GETRANGE', key, -TRAILER_SIZE, -1)
  if type(tail) == 'string' then return tail end
end

local function is_envelope(tail)
  return tail and #tail == TRAILER_SIZE and string.sub(tail, -#ENDING) == ENDING
end

-- The big-endian number from one offset up to the next field's.
local function number_between(tail, start, stop)
  local number = 0
  for i = start + 1, stop do number = number * 256 + string.byte(tail, i) end
  return number
end

local function version_of(tail) return string.sub(tail, VERSION_AT + 1, TIMEOUT_AT) end
local function timeout_of(tail) return number_between(tail, TIMEOUT_AT, WINDOW_AT) end
local function window_of(tail) return number_between(tail, WINDOW_AT, LOAD_TIME_AT) end
local function has_flag(tail, flag)
  return is_envelope(tail) and string.byte(tail, FLAGS_AT + 1) % (flag * 2) >= flag
end
