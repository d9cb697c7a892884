"""Redis: connections, topologies, the breaker and the Lua transitions."""
