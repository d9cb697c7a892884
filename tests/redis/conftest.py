from tests.support.recoveries import identity_timings  # noqa: F401 - a fixture
