"""Generated images, after Anderson and Farrell (arXiv 2110.03091) and FPS (arXiv 2206.11488)."""
