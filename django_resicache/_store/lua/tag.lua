-- Make a tag last at least so long. Given a token to create it with, create it if it is absent.
-- KEYS: tag.  ARGV: TTL in ms (0: for ever), a new token or ''.  Reply: the tag's token, or nil.
-- include: writing
local token = redis.call('GET', KEYS[1])
if not token then
  if ARGV[2] == '' then return false end
  put(KEYS[1], ARGV[2], ARGV[1])
  return ARGV[2]
end
local ttl = redis.call('PTTL', KEYS[1])
if ARGV[1] == '0' then
  redis.call('PERSIST', KEYS[1])
elseif ttl >= 0 and ttl < tonumber(ARGV[1]) then
  redis.call('PEXPIRE', KEYS[1], ARGV[1])
end
return token
