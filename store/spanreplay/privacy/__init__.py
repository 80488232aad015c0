"""Keeping personal data out of a store: its masking rules, masking what is stored, and erasing a user."""
