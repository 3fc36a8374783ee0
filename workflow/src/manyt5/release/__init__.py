"""Export of a trained model as a stock Hugging Face T5."""
