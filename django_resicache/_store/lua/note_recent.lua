-- Remember when tags were invalidated, for loads that name a tag only after they have read its data.
-- KEYS: a sorted set of tags by time.  ARGV: for how many ms; the most to remember; the tags.  Reply: 1.
-- The member '' stands for all those that did not fit.
local time = redis.call('TIME')
local now, most = time[1] * 1000 + math.floor(time[2] / 1000), tonumber(ARGV[2])
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', string.format('%d', now - ARGV[1]))  -- First, for a full server.
now = string.format('%d', now)
if redis.call('ZCARD', KEYS[1]) + #ARGV > most then
  redis.call('UNLINK', KEYS[1])
  redis.call('ZADD', KEYS[1], now, '')
else
  for i = 3, #ARGV do redis.call('ZADD', KEYS[1], now, ARGV[i]) end
end
redis.call('PEXPIRE', KEYS[1], ARGV[1])
return 1
