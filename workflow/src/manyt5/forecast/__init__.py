"""This package estimates tokens, speed, hours and cost before they are spent."""
