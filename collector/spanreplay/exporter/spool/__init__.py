"""The spool: files on disk in which records wait until a receiver has acknowledged them."""
