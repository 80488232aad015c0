"""The lowest layer: reading what people write, and writing what they read."""
