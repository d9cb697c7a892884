"""The backend under the packages that Django sites run. A test is skipped if its package is not installed."""
