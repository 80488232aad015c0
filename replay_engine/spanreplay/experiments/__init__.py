"""One change tried on many runs or conversations, beside unchanged controls, and stored."""
