"""This package resolves the settings into languages, models and their runs."""
