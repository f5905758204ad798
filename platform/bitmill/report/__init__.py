"""Tables and statistics over run folders."""
