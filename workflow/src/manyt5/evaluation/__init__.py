"""This package scores a finished model on each of the tasks in `tasks/`."""
