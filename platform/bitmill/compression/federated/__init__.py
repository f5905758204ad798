"""The server's side of federated rounds, and who takes part in them."""
