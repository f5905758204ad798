"""Which images to label, and learning from few labels on frozen features."""
