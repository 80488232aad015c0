"""What the dialects share: reading attribute values, request bodies and messages, and spotting damage in them."""
