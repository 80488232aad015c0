"""The store in a SQL database: the queries, written once for every backend."""
