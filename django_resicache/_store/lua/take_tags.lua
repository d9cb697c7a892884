-- Make tags last at least so long. Given a token to create them with, create those that are absent.
-- KEYS: tags.  ARGV: TTL in ms (0: for ever), a new token or ''.  Reply: each tag's token, or '' if it gives none.
-- include: writing tag_value
local function take(key)
  local tag = read_tag(key)
  if not tag.token then
    if tag.marked or ARGV[2] == '' then return '' end
    put(key, ARGV[2], ARGV[1])
    return ARGV[2]
  end
  local ttl = redis.call('PTTL', key)
  if ARGV[1] == '0' then
    redis.call('PERSIST', key)
  elseif ttl >= 0 and ttl < tonumber(ARGV[1]) then
    redis.call('PEXPIRE', key, ARGV[1])
  end
  return tag.token
end

local reply = {}
for i, key in ipairs(KEYS) do reply[i] = take(key) end
return reply
