-- Store a loaded value, if its token and its tags still stand and the entry is absent or the one that the caller saw.
-- KEYS: entry, lease, stale copy, the key's tag; then any tags to check, and to make outlast the entry.
-- ARGV: token, the tail seen, value, TTL in ms (0: none), the stale copy's TTL (0: keep none), its suffix,
--   1 if the entry may not be absent; with tags, their TTL in ms (0: none) and then each one's token.
-- Reply: 1; or {what is stored instead, its TTL}; or {{the tags that have ended}}, and then the lease is left as it is.
-- from django_resicache._store.names import PLAINLY_READ
-- include: trailer tag_taking
local ended, token_end = {}, tostring(TOKEN_SIZE - 1)
for i = 5, #KEYS do
  if redis.call('GETRANGE', KEYS[i], '0', token_end) ~= ARGV[i + 4] then ended[#ended + 1] = KEYS[i] end
end
if #ended > 0 then return {ended} end

local tail = tail_of(KEYS[1])
local entitled = redis.call('HGET', KEYS[2], 'token') == ARGV[1]
if entitled and ((tail == '' and ARGV[7] == '0') or tail == ARGV[2]) then
  put(KEYS[1], ARGV[3], ARGV[4])  -- The first write, or a full server would let it through.
  redis.call('DEL', KEYS[2], KEYS[3])
  -- A reload doesn't end what protected calls built from the earlier value. It does if an exact call read the key.
  if read_tag(KEYS[4]).fields['c' .. PLAINLY_READ] then redis.call('DEL', KEYS[4]) end
  if ARGV[5] ~= '0' then put(KEYS[3], ARGV[3] .. ARGV[6], ARGV[5]) end
  for i = 5, #KEYS do extend(KEYS[i], ARGV[8]) end
  return 1
end
if entitled then redis.call('DEL', KEYS[2], KEYS[3]) end  -- The writer does not run this backend, and could not revoke.
return {tail and redis.call('GET', KEYS[1]) or false, redis.call('PTTL', KEYS[1])}
