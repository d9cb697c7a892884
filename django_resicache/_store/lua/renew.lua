-- Keep the heartbeat. It never recreates a lease: that would undo a revocation.
-- KEYS: lease.  ARGV: token, the caller's id, the heartbeat in ms.  Reply: 1 while the token stands, else 0.
-- include: lease
local lease = redis.call('HMGET', KEYS[1], 'token', 'holder')
if lease[1] ~= ARGV[1] then return 0 end
if lease[2] == ARGV[2] then
  beat(KEYS[1], ARGV[3])
elseif redis.call('PTTL', KEYS[1]) < TOKEN_LIFE_MS then
  beat(KEYS[1], 0)
end
return 1
