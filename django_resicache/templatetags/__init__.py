"""The template library `resicache`."""
