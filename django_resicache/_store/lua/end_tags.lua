-- End tags, and leave or lift one writer's mark on them. Other writers' marks stay.
-- KEYS: tags, or keys' companions for marks.
-- ARGV: random bytes of a token's size; the writer's id, or ''; its mark's life in ms, or 0 to lift it.  Reply: {}.
-- include: tag_value
local filler, writer, life_ms = ARGV[1], ARGV[2], tonumber(ARGV[3])
for _, key in ipairs(KEYS) do
  local tag = read_tag(key)
  tag.fields['m' .. writer] = life_ms > 0 and now_ms() + life_ms or nil
  end_tag(key, tag, filler)
end
return {}
