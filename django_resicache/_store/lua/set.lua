-- Write entries and revoke their leases.
-- KEYS: entries, companions.  ARGV: TTL in ms (0: none), one value per entry.  Reply: 1.
-- include: writing
for i = 2, #ARGV do put(KEYS[i - 1], ARGV[i], ARGV[1]) end
revoke(#ARGV - 1)
return 1
