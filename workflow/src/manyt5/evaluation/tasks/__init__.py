"""Each module here is one evaluation task, which it names `TASK`."""
