"""What differs between SQLite, PostgreSQL and Citus: connections, locks, bulk inserts and errors."""
