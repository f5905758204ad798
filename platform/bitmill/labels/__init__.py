"""Which images to label, and learning from few labels on frozen features. All of it works on arrays."""
