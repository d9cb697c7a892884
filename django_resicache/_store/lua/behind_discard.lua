-- Forget a row's changes to some fields, because the database was given newer values directly.
-- KEYS: queue.  ARGV: row, then the fields; with none, all of them.  Reply: 1.
-- include: changes
for kind, counter in pairs({p = 'pending', b = false, f = 'failed'}) do
  local name = kind .. ARGV[1]
  local text = get(name)
  if text then
    local changes = #ARGV > 1 and parse(text, {}) or {}
    for i = 2, #ARGV do changes[ARGV[i]] = nil end
    redis.call('HDEL', KEYS[1], name)
    if next(changes) then
      redis.call('HSET', KEYS[1], name, format(changes))
    elseif counter then
      redis.call('HINCRBY', KEYS[1], counter, -1)
      if kind == 'f' then redis.call('HDEL', KEYS[1], 'e' .. ARGV[1]) end
    end
  end
end
return 1
