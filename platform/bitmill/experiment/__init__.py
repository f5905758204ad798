"""An experiment: its schema, what conflicts in it, and its derived defaults."""
