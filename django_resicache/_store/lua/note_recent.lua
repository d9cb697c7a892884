-- Remember when tags were invalidated, for loads that name a tag only after they have read its data.
-- KEYS: a hash of times, by bucket of tags.  ARGV: for how many ms; the buckets.  Reply: 1.
local time = redis.call('TIME')
local now = string.format('%d', time[1] * 1000 + math.floor(time[2] / 1000))
redis.call('PEXPIRE', KEYS[1], ARGV[1])  -- A full server lets a script go on once it has made a write.
for i = 2, #ARGV do redis.call('HSET', KEYS[1], ARGV[i], now) end
redis.call('PEXPIRE', KEYS[1], ARGV[1])
return 1
