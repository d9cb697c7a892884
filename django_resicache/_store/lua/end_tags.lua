-- End tags, and leave or lift one writer's mark on them. Other writers' marks stay.
-- A table's bulk tag may be guarded instead, if the written rows are known. It then stands, provided that the writer has
-- ended the tags of every column that readers use. Processes can disagree on the columns during a deploy.
-- KEYS: tags, or keys' companions for marks; then the guarded tags.
-- ARGV: random bytes of a token's size; the writer's id, or ''; its mark's life in ms, or 0 to lift it; then for each
-- guarded tag, the writer's columns, with commas.  Reply: {}.
-- include: tag_value
local filler, life_ms = ARGV[1], tonumber(ARGV[3])
local mark, committing = 'm' .. ARGV[2], 'w' .. ARGV[2]
local deadline = life_ms > 0 and now_ms() + life_ms or nil
local plain = #KEYS - (#ARGV - 3)

local function lacks_a_column(tag, columns)
  for name in pairs(tag.fields) do
    if string.sub(name, 1, 1) == 'c' and not string.find(',' .. columns .. ',', ',' .. string.sub(name, 2) .. ',') then
      return true
    end
  end
  return false
end

local function guard(key, columns)
  local tag = read_tag(key)
  local ends = lacks_a_column(tag, columns) or tag.fields[mark]
  tag.fields[mark], tag.fields[committing] = ends and deadline or nil, deadline
  if ends or not tag.token then return end_tag(key, tag, filler) end
  local ttl, value = redis.call('PTTL', key), spell(tag.token, tag.fields)
  redis.call('UNLINK', key)  -- First, so that a full server allows the rest.
  if ttl < 0 then return redis.call('SET', key, value) end
  redis.call('SET', key, value, 'PX', string.format('%d', math.max(ttl, life_ms, 1)))
end

local values = {}
for i = 1, plain do values[i] = tag_value_of(KEYS[i]) end
if plain > 0 then redis.call('UNLINK', unpack(KEYS, 1, plain)) end  -- First here too.

local endings = {}  -- By value. The tags of one row mostly have the same: none, or the marks of that row's writers.
for i = 1, plain do
  local ending = endings[values[i]]
  if not ending then
    local tag = parse_tag(values[i])
    tag.fields[mark] = deadline
    ending = ending_of(tag, filler)
    endings[values[i]] = ending
  end
  if ending.value then redis.call('SET', KEYS[i], ending.value, 'PX', ending.life_ms) end
end
for i = plain + 1, #KEYS do guard(KEYS[i], ARGV[i - plain + 3]) end
return {}
