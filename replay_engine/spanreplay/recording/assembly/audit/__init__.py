"""The audit: checks, the same for every convention, that hold the recording against the trace's own evidence.

Each check repairs what the evidence allows and says so in a gap. What it cannot repair becomes a gap that blocks the
modes it would falsify. `assemble` runs each check as soon as the passes that it depends on have run.
"""
