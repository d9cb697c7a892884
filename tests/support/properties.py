"""How the property tests run Hypothesis."""

from hypothesis import HealthCheck, settings


def examples(count):
    """Try so many examples, the same in every run, with no limit on their time.

    Fixtures are set up once for all the examples, so each must begin by resetting the state that it relies on.
    """
    return settings(
        max_examples=count,
        derandomize=True,
        deadline=None,
        suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
    )
