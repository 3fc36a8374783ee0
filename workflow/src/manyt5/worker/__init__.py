"""This package is what runs inside a job."""
