"""Data sets that are held in memory as uint8 tensors."""
