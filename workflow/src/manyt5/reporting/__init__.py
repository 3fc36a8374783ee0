"""The plan, the status and the report."""
