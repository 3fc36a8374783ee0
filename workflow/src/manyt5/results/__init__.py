"""This package describes what lies in the results folder: paths, records and logs."""
