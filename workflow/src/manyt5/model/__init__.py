"""A compact T5 1.1 for pre-training, with Hugging Face's parameter names."""
