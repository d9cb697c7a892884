"""The consistency checker: `python -m tests.chaos`. docs/chaos.md has the method."""
