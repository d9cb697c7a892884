-- Make tags last at least so long. Given a token to create them with, create those that are absent.
-- KEYS: tags.  ARGV: TTL in ms (0: for ever); a new token or ''; then, optionally, each tag's columns, with commas.
-- Reply: for each tag '' if it gives no token; or its token, and then its age in ms if that is known.
-- include: writing tag_value
-- from django_resicache._store.names import DATA_TAG
local function extend(key)
  local ttl = redis.call('PTTL', key)
  if ARGV[1] == '0' then
    redis.call('PERSIST', key)
  elseif ttl >= 0 and ttl < tonumber(ARGV[1]) then
    redis.call('PEXPIRE', key, ARGV[1])
  end
end

local function take(key, columns)
  local tag, changed = read_tag(key), false
  if not tag.token then
    if tag.marked or ARGV[2] == '' then return '' end
    tag.token, tag.fields.ended, changed = ARGV[2], nil, true
    if string.find(key, DATA_TAG, 1, true) then tag.fields.born = now_ms() end
  end
  for column in string.gmatch(columns, '%w+') do
    if not tag.fields['c' .. column] then
      if tag.committing then return '' end  -- That writer may not end this column's tags, and can't be told now.
      tag.fields['c' .. column], changed = 1, true
      tag.fields.born = now_ms()  -- Until now, writers could leave this column's tags standing, however old they are.
    end
  end
  if not changed then
    extend(key)
  elseif tag.token == ARGV[2] and not tag.committing then
    put(key, spell(tag.token, tag.fields), ARGV[1])
  else
    redis.call('SET', key, spell(tag.token, tag.fields), 'KEEPTTL')
    extend(key)
  end
  return tag.token .. (tag.fields.born and string.format('%d', now_ms() - tag.fields.born) or '')
end

local reply = {}
for i, key in ipairs(KEYS) do reply[i] = take(key, ARGV[i + 2] or '') end
return reply
