"""Python runs this as it starts, since the tests put this folder on PYTHONPATH."""

import fork_client

fork_client.hand_over()
