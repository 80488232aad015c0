"""Finding stored runs: what is indexed about each, searches, failure groups and readiness."""
