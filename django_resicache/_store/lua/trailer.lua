-- Included by scripts that look inside an envelope. The layout is that of _core/envelope.py.
local TRAILER = 35
local LOADED, ABSENT, TAGGED, ADDED = 1, 2, 4, 16

-- The key's last bytes: '' if it is absent, nil if it is not a string. The cost doesn't depend on the value's size.
local function mark_of(key)
  local mark = redis.pcall('GETRANGE', key, -TRAILER, -1)
  if type(mark) == 'string' then return mark end
end

local function is_envelope(mark)
  return mark and #mark == TRAILER and string.sub(mark, -5) == '\1\254RC\253'
end

local function number_at(mark, first, last)
  local number = 0
  for i = first, last do number = number * 256 + string.byte(mark, i) end
  return number
end

local function version_of(mark) return string.sub(mark, 2, 9) end
local function timeout_of(mark) return number_at(mark, 10, 17) end
local function window_of(mark) return number_at(mark, 18, 21) end
local function has_flag(mark, flag) return is_envelope(mark) and string.byte(mark, 30) % (flag * 2) >= flag end
