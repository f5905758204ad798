"""Lists of image files with their classes: from folders, and what their names mean."""
