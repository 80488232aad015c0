"""Blame: finding by reruns the step at which a bad run was decided, and what caused it.

The search (`deciding_step`, `causes`) does no I/O. It reads the `evidence` and either answers or names the reruns
that it needs next, so a blame that was stopped goes on from its stored reruns.
"""
