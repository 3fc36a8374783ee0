"""This package is the `manyt5` command."""
