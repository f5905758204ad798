"""The users' side of federated rounds."""
