"""State that belongs to the process, and the calls that use it."""
