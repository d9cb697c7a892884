-- Add a page's copy to its URL's list, and drop the oldest if that is full.
-- KEYS: the list, a hash from a copy's key to "<serial number> <description>".
-- ARGV: the copy's key, its description, its TTL in ms, the most copies to list.
-- Reply: 1.
local serial = redis.call('HINCRBY', KEYS[1], '', 1)  -- No copy's key is empty.
redis.call('HSET', KEYS[1], ARGV[1], serial .. ' ' .. ARGV[2])
if redis.call('PTTL', KEYS[1]) < tonumber(ARGV[3]) then redis.call('PEXPIRE', KEYS[1], ARGV[3]) end
-- A list can't be full before that many were added. Sites' ACLs may lack HLEN.
local fields = serial > tonumber(ARGV[4]) and redis.call('HGETALL', KEYS[1]) or {}
if #fields / 2 > ARGV[4] + 1 then
  local oldest, lowest = nil, serial
  for at = 1, #fields, 2 do
    local number = tonumber(string.match(fields[at + 1], '^%d+'))
    if fields[at] ~= '' and number < lowest then oldest, lowest = fields[at], number end
  end
  redis.call('HDEL', KEYS[1], oldest)
end
return 1
