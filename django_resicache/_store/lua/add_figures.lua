-- Add one process's increments to today's figures. figures.py has the layout.
-- KEYS: the figures, a hash.  Reply: 1.
-- ARGV: the hash's most fields; how many of those are kept for numbers; a name's most notes on one topic;
--   then triples of name, field and increment.
--   A name's 'hits' and 'reloaded' must come after its loads.
local seconds = tonumber(redis.call('TIME')[1])
local day, minute = math.floor(seconds / 86400), math.floor(seconds / 60)
local function field_of(of_day, name, field) return string.format('%d\t%s\t%s', of_day, name, field) end

-- The fields are counted by hand, since sites' ACLs may lack HLEN, HKEYS and HEXISTS.
local used = field_of(day, '', 'used')

if redis.call('HSETNX', KEYS[1], field_of(day, '', 'since'), string.format('%d', seconds)) == 1 then
  local flat, kept = redis.call('HGETALL', KEYS[1]), 1  -- Once a day. The count is a field too.
  for at = 1, #flat, 2 do
    if tonumber(string.match(flat[at], '%d+')) < day - 1 then
      redis.call('HDEL', KEYS[1], flat[at])
    else
      kept = kept + 1
    end
  end
  redis.call('HSET', KEYS[1], used, kept)
end

-- A minute's counts are sums of what the names get, so the charts and the rows agree.
local charted = {hits = 'hit', misses = 'miss', loads = 'load'}
local loads_saved = {hits = 1, reloaded = -1}
local in_minute = {hit = 0, miss = 0, load = 0, saved_us = 0}

-- A process with only hits has timed no load, so the mean is the fleet's.
local function mean_load_us(name)
  for of_day = day, day - 1, -1 do
    local found = redis.call('HMGET', KEYS[1], field_of(of_day, name, 'load_us'), field_of(of_day, name, 'loads'))
    if found[1] and found[2] then return found[1] / found[2] end
  end
  return 0
end

local room = tonumber(ARGV[1]) - redis.call('HINCRBY', KEYS[1], used, 0)

local function take_room(name, field)
  local topic = string.match(field, '^(.-)\t')
  if room <= (topic and tonumber(ARGV[2]) or 0) then return false end
  if topic then
    local notes = redis.call('HINCRBY', KEYS[1], field_of(day, name, topic), 1)
    if notes > tonumber(ARGV[3]) then return false end
    if notes == 1 then room = room - 1 end
  end
  room = room - 1
  return true
end

for i = 4, #ARGV, 3 do
  local name, field, increment = ARGV[i], ARGV[i + 1], ARGV[i + 2]
  local full = field_of(day, name, field)
  if redis.call('HGET', KEYS[1], full) or take_room(name, field) then
    redis.call('HINCRBY', KEYS[1], full, increment)
    if charted[field] then in_minute[charted[field]] = in_minute[charted[field]] + increment end
    if loads_saved[field] then
      in_minute.saved_us = in_minute.saved_us + math.floor(loads_saved[field] * increment * mean_load_us(name))
    end
  end
end
for field, increment in pairs(in_minute) do
  if increment ~= 0 then
    local full = field_of(day, '', string.format('%d\t%s', minute, field))
    redis.call('HINCRBY', KEYS[1], full, string.format('%d', increment))
  end
end
redis.call('HSET', KEYS[1], used, ARGV[1] - room)
redis.call('PEXPIRE', KEYS[1], 2 * 86400 * 1000)
return 1
