"""The sources of image files: how the layout of a folder and its label files become splits."""
