-- Note or look up which rows of the outbox have been delivered here, of those that this Redis may not delete.
-- KEYS: the receipts, a sorted set of row ids by when each was noted.
-- ARGV: 'note' or 'find'; the caller's Unix time; a receipt's life in seconds; and the rows' ids.
-- Reply: those of the ids that have a receipt.
local found = {}
if ARGV[1] == 'note' then
  redis.call('ZREM', KEYS[1], '') -- A full server allows a script's writes once it has deleted something.
  redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', ARGV[2] - ARGV[3])
  for place = 4, #ARGV do redis.call('ZADD', KEYS[1], ARGV[2], ARGV[place]) end
  redis.call('EXPIRE', KEYS[1], ARGV[3])
end
for place = 4, #ARGV do
  if redis.call('ZSCORE', KEYS[1], ARGV[place]) then found[#found + 1] = ARGV[place] end
end
return found
