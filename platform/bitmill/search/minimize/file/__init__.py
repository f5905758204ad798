"""The claim about a file: candidates are exported, measured, and tested against the baseline's file."""
