import time


def wait_for(condition, what, seconds=240, pause=0.1):
    """The limit only ends a test that is stuck; it measures nothing."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited in vain for {what}")
        time.sleep(pause)
    return result
