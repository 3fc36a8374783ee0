"""A small campaign on synthetic text."""
