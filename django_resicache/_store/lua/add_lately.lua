-- Add one process's increments to the counts of the current period. lately.py has the layout.
-- KEYS: the counts, a hash.  Reply: 1.
-- ARGV: the hash's most fields; a period in ms; ms to keep it; then triples of field, increment and text.
local time = redis.call('TIME')
local now, period_ms = time[1] * 1000 + math.floor(time[2] / 1000), tonumber(ARGV[2])

-- The fields are counted by hand, since sites' ACLs may lack HLEN. A full hash starts again.
if redis.call('HINCRBY', KEYS[1], 'used', 0) > tonumber(ARGV[1]) then redis.call('DEL', KEYS[1]) end

for i = 4, #ARGV, 3 do
  local at, current, previous = string.match(redis.call('HGET', KEYS[1], ARGV[i]) or '0 0 0', '^(%S+) (%S+) (%S+)')
  local periods_since = math.floor(now / period_ms) - math.floor(at / period_ms)
  if periods_since > 0 then current, previous = 0, periods_since == 1 and current or 0 end
  local value = string.format('%d %d %d ', now, current + ARGV[i + 1], previous) .. ARGV[i + 2]
  if redis.call('HSET', KEYS[1], ARGV[i], value) == 1 then redis.call('HINCRBY', KEYS[1], 'used', 1) end
end
redis.call('PEXPIRE', KEYS[1], ARGV[3])
return 1
