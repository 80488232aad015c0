"""Page handlers. Each takes a `PageRequest` and returns a response; `routes` gives them their addresses."""
