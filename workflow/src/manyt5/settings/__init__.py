"""This package defines what users may write in the table, the config and a site's file."""
