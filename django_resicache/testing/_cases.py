import unittest

from ._control import CacheControl, isolated_cache


class IsolatedCacheMixin(unittest.TestCase):
    """Put it before Django's `TestCase` in the bases. Each test has a new, empty cache, and `self.resicache`."""

    resicache: CacheControl

    @classmethod
    def setUpClass(cls) -> None:
        # `setUpTestData` saves rows too, and must not reach the real Redis either.
        for_class = isolated_cache()
        cls.resicache = for_class.__enter__()
        cls.addClassCleanup(for_class.__exit__, None, None, None)
        super().setUpClass()

    def _callSetUp(self) -> None:  # Not `setUp`, which tests override without calling it.
        for_test = isolated_cache()
        self.resicache = for_test.__enter__()
        self.addCleanup(for_test.__exit__, None, None, None)
        super()._callSetUp()  # type: ignore[misc]
