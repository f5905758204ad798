"""Recipes: what is learned."""
