"""What runs the agent during a rerun: the loop rebuilt from the trace, or the user's own program."""
