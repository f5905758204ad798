"""Data sets of image files of any size, which are decoded as training goes."""
