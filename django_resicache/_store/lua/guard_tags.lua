-- For tables whose written rows are known: leave each one's bulk tag standing, if the writer has ended the tags of
-- every column that readers use. Otherwise do as end_tags.lua. Processes can disagree on the columns during a deploy.
-- KEYS: bulk tags.  ARGV: as for end_tags.lua; then each table's columns, with commas.  Reply: {}.
-- include: tag_value
local filler, writer, life_ms = ARGV[1], ARGV[2], tonumber(ARGV[3])
local deadline = life_ms > 0 and now_ms() + life_ms or nil

local function lacks_a_column(tag, columns)
  for name in pairs(tag.fields) do
    if string.sub(name, 1, 1) == 'c' and not string.find(',' .. columns .. ',', ',' .. string.sub(name, 2) .. ',') then
      return true
    end
  end
  return false
end

for i, key in ipairs(KEYS) do
  local tag = read_tag(key)
  local ends = lacks_a_column(tag, ARGV[i + 3]) or tag.fields['m' .. writer]
  tag.fields['m' .. writer], tag.fields['w' .. writer] = ends and deadline or nil, deadline
  if ends or not tag.token then
    end_tag(key, tag, filler)
  else
    local ttl = redis.call('PTTL', key)
    redis.call('DEL', key)  -- First, so that a full server allows the rest.
    redis.call('SET', key, spell(tag.token, tag.fields))
    if ttl >= 0 then redis.call('PEXPIRE', key, math.max(ttl, life_ms, 1)) end
  end
end
return {}
