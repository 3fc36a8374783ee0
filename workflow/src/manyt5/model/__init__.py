"""This package is a compact T5 for pre-training, with Hugging Face's parameter names."""
