"""`LOCAL`, the in-process tier. `tier` holds the copies; `store` fills it and keeps it linked to the servers."""
