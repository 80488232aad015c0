"""Regression cases: the model, its file format, making one from a run, folders of them, and updating one."""
