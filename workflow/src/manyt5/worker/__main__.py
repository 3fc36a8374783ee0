import os
import sys


def _without_working_folder(entries: list[str]) -> list[str]:
    return [entry for entry in entries if os.path.realpath(entry) != os.path.realpath(".")]


# A stray colon in an image's PYTHONPATH names the campaign's folder, where a user's random.py would
# take the standard library's place. So this comes before any other import.
sys.path[:] = _without_working_folder(sys.path)
if "PYTHONPATH" in os.environ:
    os.environ["PYTHONPATH"] = ":".join(
        _without_working_folder(os.environ["PYTHONPATH"].split(":"))
    )

from manyt5.worker.main import main  # noqa: E402

sys.exit(main())
