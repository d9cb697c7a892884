-- Make tags last at least so long. Given a token to create them with, create those that are absent.
-- KEYS: tags.  ARGV: TTL in ms (0: for ever); a new token or ''; then, optionally, each tag's columns, with commas.
-- Reply: for each tag '' if it gives no token; or its token, and then its age in ms if that is known.
-- include: tag_taking
local reply = {}
for i, key in ipairs(KEYS) do reply[i] = take(key, ARGV[1], ARGV[2], ARGV[i + 2] or '') end
return reply
