"""The search for the cheapest setting that is shown to stay within a tolerance."""
