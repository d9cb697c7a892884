-- Delete entries and revoke their leases, also those of entries that are absent.
-- KEYS: entries, companions.  ARGV: how many entries.  Reply: how many of them existed.
-- include: writing
local entries, deleted = tonumber(ARGV[1]), 0
revoke(entries)
for i = 1, entries do deleted = deleted + redis.call('UNLINK', KEYS[i]) end
return deleted
