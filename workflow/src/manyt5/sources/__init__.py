"""This package finds what users bring: corpora, task files, tokenizers and models."""
