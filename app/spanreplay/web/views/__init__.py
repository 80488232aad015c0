"""View models: the plain values that templates show."""
