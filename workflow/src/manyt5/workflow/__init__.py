"""This package is the controller. It gives the Snakefile its jobs, and checks them before a run."""
