"""What has been submitted for one job. It outlives the controller and `.snakemake/`."""

import hashlib
import json
import os
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path

from snakemake_executor_plugin_submitit.task import SETTINGS_FILE, write_whole

_FILE = "ledger.json"


@dataclass
class Submission:
    """Written down before `sbatch` is called; the id follows once it is known."""

    number: int
    identity: str
    shell_line: str
    submitted_at: float
    mem_mb: int
    runtime: int
    proof: str | None
    id: str | None = None
    # How it ended, once a controller has seen that.
    end_state: str | None = None
    # Why the executor itself has cancelled it, where Slurm would say only CANCELLED.
    cancelled_as: str | None = None


@dataclass
class Ledger:
    folder: Path
    job_name: str
    submissions: list[Submission] = field(default_factory=list)

    @classmethod
    def open(cls, folder: Path, title: str) -> "Ledger":
        """The job's name is `title` and a hash of the folder, so that campaigns never mix."""
        folder = folder.resolve()
        ledger = cls(folder, f"{title}-{hashlib.sha256(os.fsencode(folder)).hexdigest()[:8]}")
        try:
            saved = json.loads((folder / _FILE).read_bytes())
        except (FileNotFoundError, ValueError):
            return ledger  # The name alone still finds a job that is in the queue.
        known = {each.name for each in fields(Submission)}
        ledger.submissions = [
            Submission(**{key: entry[key] for key in known & entry.keys()})
            for entry in saved["submissions"]
        ]
        if saved["folder"] == str(folder) or not Path(saved["folder"], _FILE).exists():
            # A campaign that was moved, and not copied, still owns its running jobs.
            ledger.job_name = saved["job_name"]
        return ledger

    @property
    def open_submission(self) -> Submission | None:
        last = self.submissions[-1] if self.submissions else None
        return last if last and last.end_state is None else None

    def folder_of(self, submission: Submission) -> Path:
        return self.folder / f"submission-{submission.number}"

    def id_of(self, submission: Submission) -> str | None:
        """A controller killed inside `sbatch` never learnt the id, but the job notes it too."""
        noted = self.folder_of(submission) / "id"
        return submission.id or (noted.read_text() if noted.exists() else None)

    def rewrite_shell_line(self, rewrite: Callable[[str], str]) -> bool:
        """Changes what the submitted job runs from its next start on. False if nothing changed."""
        if not (submission := self.open_submission):
            return False
        path = self.folder_of(submission) / SETTINGS_FILE
        try:
            settings = json.loads(path.read_bytes())
        except (FileNotFoundError, ValueError):
            return False  # The controller was killed before it got as far as `sbatch`.
        line = rewrite(settings["shell_line"])
        if line == settings["shell_line"]:
            return False
        write_whole(path, settings | {"shell_line": line})
        submission.shell_line = line
        self.save()
        return True

    def save(self) -> None:
        content = {
            "format_version": 1,
            "folder": str(self.folder),
            "job_name": self.job_name,
            "submissions": [asdict(submission) for submission in self.submissions],
        }
        self.folder.mkdir(parents=True, exist_ok=True)
        write_whole(self.folder / _FILE, content)
