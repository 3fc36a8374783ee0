"""`make gpu-check`: shows on one GPU that training is right, and how fast it is."""
