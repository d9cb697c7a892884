-- Included by scripts that write. Their KEYS are the entries, then their companions: leases, stale copies, keys' tags.
-- While a cluster slot migrates, the companions are left out and deleted separately.

-- Call this before `revoke`: a full server refuses a script's SET only if nothing was written before it.
local function put(key, value, ttl)
  if ttl == '0' then redis.call('SET', key, value) else redis.call('SET', key, value, 'PX', ttl) end
end

local function revoke(entries)
  if #KEYS > entries then redis.call('DEL', unpack(KEYS, entries + 1)) end
end
