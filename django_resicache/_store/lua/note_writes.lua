-- Record when tags were ended by writes. writes.py has the layout.
-- KEYS: the record, a hash.  Reply: 1.
-- ARGV: ms to keep it; the most spans for a tag; for how many microseconds a span is recent; then for each tag its
-- bucket, its digest and its new spans.
for i = 4, #ARGV, 3 do
  local digest, found = ARGV[i + 1], redis.call('HGET', KEYS[1], ARGV[i]) or ''
  local known = string.sub(found, 1, #digest) == digest and found or ''
  local spans, kept = {}, {digest}
  for text, last in string.gmatch(known .. ARGV[i + 2], '(;%d+ (%d+)[^;]*)') do
    spans[#spans + 1] = {text = text, last = tonumber(last)}
  end
  table.sort(spans, function(a, b) return a.last > b.last end)
  for n = 1, math.min(#spans, tonumber(ARGV[2])) do
    kept[n + 1] = spans[n].text
    -- One older span stays, since it may explain a miss that came before the recent ones.
    if spans[1].last - spans[n].last > tonumber(ARGV[3]) then break end
  end
  redis.call('HSET', KEYS[1], ARGV[i], table.concat(kept))
end
redis.call('PEXPIRE', KEYS[1], ARGV[1])
return 1
