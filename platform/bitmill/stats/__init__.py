"""Statistics, on arrays and numbers alone. A module that bounds a claim is the only one for its kind."""
