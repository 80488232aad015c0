"""The driver that rebuilds the agent from its trace and runs it on the built-in loop."""
