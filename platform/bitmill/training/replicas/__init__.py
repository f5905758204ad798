"""One worker's copy of the model, for each way of taking a step."""
