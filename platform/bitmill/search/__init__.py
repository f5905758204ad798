"""Which runs to train next. Nothing here trains."""
