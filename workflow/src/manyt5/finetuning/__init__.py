"""Fine-tuning of transformers' own models, on the training loop of pre-training."""
