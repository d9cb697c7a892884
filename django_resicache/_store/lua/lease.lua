-- Included by scripts that handle a lease: a hash of token, holder, failures, scatter and lent.
-- Its TTL is both clocks. The token lasts until the key expires; the heartbeat is whatever exceeds TOKEN_LIFE_MS.
local TOKEN_LIFE_MS = 60000

local function beat(lease, milliseconds)
  redis.call('PEXPIRE', lease, TOKEN_LIFE_MS + tonumber(milliseconds))
end
