"""Label files: reading a table in any format, telling its columns, and finding the images that it names."""
