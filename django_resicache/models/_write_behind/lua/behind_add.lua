-- Add to a row's pending changes.
-- KEYS: queue.  ARGV: row, changes.  Reply: 1.
-- include: changes
put_counted('p' .. ARGV[1], merge(get('p' .. ARGV[1]), ARGV[2]), 'pending')
return 1
