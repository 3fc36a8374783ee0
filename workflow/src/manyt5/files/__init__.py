"""This package reads and writes files, and knows nothing about T5."""
