-- Record when tags were ended by writes. writes.py has the layout.
-- KEYS: the record, a hash.  Reply: 1.
-- ARGV: ms to keep it; then for each tag its bucket, its digest, its first and last write's time in ms, and the row.
for i = 2, #ARGV, 5 do
  local digest, first, last, row = ARGV[i + 1], ARGV[i + 2], ARGV[i + 3], ARGV[i + 4]
  local found = redis.call('HGET', KEYS[1], ARGV[i]) or ''
  local known, known_first, known_last, known_row = string.match(found, '^(%x+) (%d+) (%d+) (.*)')
  if known == digest then
    if tonumber(known_first) < tonumber(first) then first = known_first end
    if tonumber(known_last) > tonumber(last) then last, row = known_last, known_row end
  end
  redis.call('HSET', KEYS[1], ARGV[i], table.concat({digest, first, last, row}, ' '))
end
redis.call('PEXPIRE', KEYS[1], ARGV[1])
return 1
