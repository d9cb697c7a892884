-- Included by scripts that handle a tag. Its value is a token, and then perhaps FIELDS_START and `;name=number` fields:
--   m<writer>  that writer's mark, with its deadline in ms by TIME
--   born       for a data tag: when its token was made or it last gained a column, in ms by TIME
--   c<column>  for a table's bulk tag: readers rely on writers to end this column's tags
--   w<writer>  likewise: that writer is committing, until this deadline, so no column may be added
--   h<writer>  that writer is a load, and nobody else has ended the tag since it took its token
--   ended      the token's place holds bytes that only a load with no query may record, since a writer has marked the tag
-- A key's marks are kept in the same form, in a companion.
-- from django_resicache._core.envelope import TOKEN_SIZE
local FIELDS_START = ';rc;'

local clock_ms
local function now_ms()
  if not clock_ms then
    local time = redis.call('TIME')
    clock_ms = time[1] * 1000 + math.floor(time[2] / 1000)
  end
  return clock_ms
end

local DEADLINE_KINDS = {m = 'marked', w = 'committing'}  -- By a field's first letter.

-- '' for any other kind of value, such as a Bloom filter.
local function tag_value_of(key)
  local value = redis.call('GETRANGE', key, '0', '511')  -- Nearly every tag whole, but only the start of a large value.
  if #value <= TOKEN_SIZE then return #value == TOKEN_SIZE and value or '' end
  if string.sub(value, TOKEN_SIZE + 1, TOKEN_SIZE + #FIELDS_START) ~= FIELDS_START then return '' end
  return #value == 512 and redis.call('GETRANGE', key, '0', '-1') or value
end

-- A table of the token and the fields, less the marks that have lapsed. `start` is what readers compare: the token, or
-- the bytes in its place.
local function parse_tag(value)
  if #value == TOKEN_SIZE then return {fields = {}, token = value, start = value} end
  if value == '' then return {fields = {}} end
  local tag = {fields = {}, start = string.sub(value, 1, TOKEN_SIZE)}
  for name, number in string.gmatch(string.sub(value, TOKEN_SIZE + 1), ';(%w+)=(%d+)') do
    local kind = DEADLINE_KINDS[string.sub(name, 1, 1)]
    number = tonumber(number)
    if not kind then
      tag.fields[name] = number
    elseif number > now_ms() then
      tag.fields[name], tag[kind] = number, true
    end
  end
  if not tag.fields.ended then tag.token = tag.start end
  return tag
end

local function read_tag(key) return parse_tag(tag_value_of(key)) end

local function spell(token, fields)
  local parts = {}
  for name, number in pairs(fields) do parts[#parts + 1] = string.format('%s=%d', name, number) end
  return #parts == 0 and token or token .. FIELDS_START .. table.concat(parts, ';')
end

-- The `value` and `life_ms` of a tag that has ended, or neither if nothing is left of it. It keeps the writers' fields,
-- and any in `also`. `filler` must be new, since readers compare it.
local function ending_of(tag, filler, also)
  local kept, until_ms = also or {}, 0
  kept.ended = 1
  for name, number in pairs(tag.fields) do
    if DEADLINE_KINDS[string.sub(name, 1, 1)] then kept[name], until_ms = number, math.max(until_ms, number) end
  end
  return until_ms > 0 and {value = spell(filler, kept), life_ms = string.format('%d', until_ms - now_ms())} or {}
end

local function end_tag(key, tag, filler, also)
  redis.call('UNLINK', key)  -- First, so that a full server allows the rest.
  local ending = ending_of(tag, filler, also)
  if ending.value then redis.call('SET', key, ending.value, 'PX', ending.life_ms) end
end
