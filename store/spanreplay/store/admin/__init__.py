"""Store administration: the functions behind the `db` commands. Each takes a store's location."""
