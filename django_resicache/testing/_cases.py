"""An isolated cache for each test of a `TestCase`."""

import unittest
from contextlib import ExitStack
from unittest import mock

from django.conf import settings
from django.test import override_settings

from ._control import CacheControl, isolated_cache


class IsolatedCacheMixin(unittest.TestCase):
    """Put it before Django's `TestCase` in the bases. Each test has a new, empty cache, and `self.resicache`."""

    resicache: CacheControl

    @classmethod
    def setUpClass(cls) -> None:
        # `setUpTestData` saves rows too, and must not reach the real Redis either.
        for_class = ExitStack()
        cls.addClassCleanup(for_class.close)
        overridden = getattr(cls, "_overridden_settings", None) or {}
        for_class.enter_context(override_settings(CACHES=overridden.get("CACHES", settings.CACHES)))
        cls.resicache = for_class.enter_context(isolated_cache())
        # Django is about to apply the class's `override_settings`, which must not bring real servers back.
        with mock.patch.object(cls, "_overridden_settings", {**overridden, "CACHES": settings.CACHES}, create=True):
            super().setUpClass()

    def _callSetUp(self) -> None:  # Not `setUp`, which tests override without calling it.
        for_test = isolated_cache()
        self.resicache = for_test.__enter__()
        self.addCleanup(for_test.__exit__, None, None, None)
        super()._callSetUp()  # type: ignore[misc]
