"""The replay engine: what decides and records a rerun, whichever driver runs the agent."""
