-- Add one process's counters to the alias's totals.
-- KEYS: the totals, a hash.  Reply: 1.
-- ARGV: the process; its state, or '' if it is ending; ms after which a silent process is dropped; ms to keep it all;
--       then fields and increments.
local time = redis.call('TIME')
local now, process = time[1] * 1000 + math.floor(time[2] / 1000), 'p:' .. ARGV[1]
redis.call('HSETNX', KEYS[1], 'since', string.format('%d', now))
redis.call('HSET', KEYS[1], 'latest', string.format('%d', now))
for i = 5, #ARGV, 2 do redis.call('HINCRBY', KEYS[1], ARGV[i], ARGV[i + 1]) end

if ARGV[2] == '' then
  redis.call('HDEL', KEYS[1], process)
elseif redis.call('HSET', KEYS[1], process, string.format('%d ', now) .. ARGV[2]) == 1 then
  -- Each newcomer clears away those that were killed, so the hash doesn't grow.
  local fields = redis.call('HGETALL', KEYS[1])
  for i = 1, #fields, 2 do
    local is_process = string.sub(fields[i], 1, 2) == 'p:'
    if is_process and now - string.match(fields[i + 1], '%d+') > tonumber(ARGV[3]) then
      redis.call('HDEL', KEYS[1], fields[i])
    end
  end
end
redis.call('PEXPIRE', KEYS[1], ARGV[4])
return 1
