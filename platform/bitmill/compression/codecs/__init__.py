"""One module for each compressor."""
