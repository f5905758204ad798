"""Pictures of any size: decoding, framing, checking and storing them, and finding their copies."""
