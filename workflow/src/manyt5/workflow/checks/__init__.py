"""This package finds what is wrong with the site and its software before any job is submitted."""
