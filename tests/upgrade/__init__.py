"""The first release beside today's code, each in processes of its own. `make test-upgrade` runs these."""
