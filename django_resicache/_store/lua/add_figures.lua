-- Add one process's increments to today's figures. figures.py has the layout.
-- KEYS: the figures, a hash.  Reply: 1.
-- ARGV: the hash's most fields; how many of those are kept for numbers; a name's most notes on one topic;
--   then triples of name, field and increment.
--   A name's 'hits' must come after its loads. The name '' is for the alias's counts in this minute.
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

local function add_to_minute(field, increment)
  redis.call('HINCRBY', KEYS[1], field_of(day, '', string.format('%d\t%s', minute, field)), increment)
end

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
  if name == '' then
    add_to_minute(field, increment)
  else
    local full = field_of(day, name, field)
    if redis.call('HGET', KEYS[1], full) or take_room(name, field) then
      redis.call('HINCRBY', KEYS[1], full, increment)
    end
    local saved_us = field == 'hits' and math.floor(increment * mean_load_us(name)) or 0
    if saved_us ~= 0 then add_to_minute('saved_us', string.format('%d', saved_us)) end
  end
end
redis.call('HSET', KEYS[1], used, ARGV[1] - room)
redis.call('PEXPIRE', KEYS[1], 2 * 86400 * 1000)
return 1
