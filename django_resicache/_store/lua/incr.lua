-- Add to a bare integer.
-- KEYS: entry, companions.  ARGV: delta; 1 to start an absent key at 0.
-- Reply: the sum; nil if the key is absent; {stored bytes} if Redis can't do this sum.
-- include: writing
local sum = false
if ARGV[2] == '1' or redis.call('EXISTS', KEYS[1]) == 1 then
  sum = redis.pcall('INCRBY', KEYS[1], ARGV[1])
  if type(sum) == 'table' then
    if not (string.find(tostring(sum.err), 'integer') or string.find(tostring(sum.err), 'overflow')) then return sum end
    return {redis.call('GET', KEYS[1]) or ''}
  end
  if math.abs(sum) >= 2 ^ 53 then sum = redis.call('GET', KEYS[1]) end  -- A Lua number has lost digits by then.
end
revoke(1)
return sum
