"""The `manyt5` command."""
