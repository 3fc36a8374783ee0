"""What the Snakefile needs: pending jobs, their shell lines, and checks before a run."""
