"""These stages score a model: in a CPU job, through fine-tunes, and at its milestones."""
