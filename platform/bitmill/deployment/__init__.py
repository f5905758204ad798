"""What is done with trained weights: scoring, exporting and timing them."""
