"""This package has one module for each stage, and the graph that joins them."""
