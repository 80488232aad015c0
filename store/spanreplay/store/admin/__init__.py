"""Looking after a store as a whole: what the `db` commands do. Each function takes a location."""
