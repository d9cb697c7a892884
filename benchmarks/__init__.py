"""Each module but `harness` is a script: `python -m benchmarks.stampede`."""
