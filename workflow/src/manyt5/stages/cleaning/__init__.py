"""This package decides what `manyt5 clean` may remove. Each stage offers its own leftovers."""
