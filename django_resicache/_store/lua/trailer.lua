-- Included by scripts that look inside an envelope. The layout is that of _core/envelope.py.
local TRAILER = 35
local LOADED, ABSENT, TAGGED, ADDED = 1, 2, 4, 16

-- The key's last bytes: '' if it is absent, nil if it is not a string. The cost doesn't depend on the value's size.
local function tail_of(key)
  local tail = redis.pcall('GETRANGE', key, -TRAILER, -1)
  if type(tail) == 'string' then return tail end
end

local function is_envelope(tail)
  return tail and #tail == TRAILER and string.sub(tail, -5) == '\1\254RC\253'
end

local function number_at(tail, first, last)
  local number = 0
  for i = first, last do number = number * 256 + string.byte(tail, i) end
  return number
end

local function version_of(tail) return string.sub(tail, 2, 9) end
local function timeout_of(tail) return number_at(tail, 10, 17) end
local function window_of(tail) return number_at(tail, 18, 21) end
local function has_flag(tail, flag) return is_envelope(tail) and string.byte(tail, 30) % (flag * 2) >= flag end
