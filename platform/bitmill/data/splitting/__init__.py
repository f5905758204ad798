"""Dividing a source into training, validation and test, with copies and groups kept on one side."""
