"""The read-only web server over a folder of runs."""
