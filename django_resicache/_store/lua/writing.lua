-- Included by scripts that write. Their KEYS are the entries, then each entry's lease and stale copy.
-- While a cluster slot migrates, the companions are left out and deleted separately.

-- Call this before `revoke`: a full server refuses a script's SET only if nothing was written before it.
local function put(key, value, ttl)
  if ttl == '0' then redis.call('SET', key, value) else redis.call('SET', key, value, 'PX', ttl) end
end

local function revoke(entries)
  for i = entries + 1, #KEYS, 2 do redis.call('DEL', KEYS[i], KEYS[i + 1]) end
end
