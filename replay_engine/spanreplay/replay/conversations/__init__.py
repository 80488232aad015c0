"""Replaying a conversation: turn by turn through the one engine, each turn on the rerun's own history."""
