"""This module shows a text again and again, until Ctrl-C."""

import time
from collections.abc import Callable
from contextlib import suppress

from rich.console import Console

from manyt5.files.errors import UserError


def watch(make_text: Callable[[], str], every_seconds: float) -> None:
    console = Console()
    with suppress(KeyboardInterrupt):
        while True:
            try:
                text = make_text()
            except UserError as error:
                text = f"manyt5: {error}"  # The settings may be in the middle of an edit.
            console.clear()
            print(text, flush=True)
            time.sleep(every_seconds)
