"""A comparison as tables, sentences, figures and a page."""
