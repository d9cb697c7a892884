"""One site that runs on either release, so it uses only what the first one documented."""
