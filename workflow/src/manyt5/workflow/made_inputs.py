"""A rule of the user's may make a stage's input, such as a corpus, in the same run.

The stage's identity, and that of every stage after it, follows from files that do not exist when
the DAG is built. So those jobs enter the DAG with provisional specs, and get their real ones, and
their checks, once the files are there.
"""

import json
import os
import subprocess
import sys
from collections.abc import Collection, Iterable, Sequence
from functools import cache
from pathlib import Path

from manyt5.campaign.assets import has_own_rules
from manyt5.campaign.campaign import Campaign
from manyt5.files.errors import UserError
from manyt5.stages.graph import Graph
from manyt5.stages.stage import AnyStage
from manyt5.workflow.checks.preflight import input_problems
from manyt5.workflow.snakemake_internals import SnakemakeRun

# With this variable set, the Snakefile only says which stages have input that a rule makes.
QUESTION_VARIABLE = "MANYT5_LIST_MADE_INPUTS"
_ANSWER = "stages with made input: "


def made_files(stage: AnyStage, run: SnakemakeRun) -> list[str]:
    """Gives the outputs of the user's rules that are a stage's input, or lie directly in it."""
    return [] if stage.manifest else _made_files(stage, run)


def refuse_work_on_old_input(scheduled: Iterable[AnyStage], run: SnakemakeRun) -> None:
    """Refuses jobs that would build on a finished stage whose input is about to be made anew."""
    to_come, seen = run.outputs_to_come(), set()
    left = [stage for stage in scheduled if not stage.manifest] if to_come else []
    while left:
        seen.add(stage := left.pop())
        left += [earlier for earlier in stage.upstream if earlier not in seen]
        # A started training keeps its text, whatever becomes of the corpus.
        is_kept = stage.spec.wildcards.get("language") in stage.campaign.trained_languages
        files = to_come.intersection(_made_files(stage, run))
        if files and stage.manifest and not is_kept:
            raise UserError(
                f"one of your rules is about to make {min(files)} anew, while other jobs would go "
                f"on from what {stage.spec.title} made of the old one; first run with only your "
                "own rules' outputs as targets, and then run again"
            )


def _made_files(stage: AnyStage, run: SnakemakeRun) -> list[str]:
    made = []
    for given in (Path(name).expanduser() for name in stage.input_files if run.own_output_names):
        # Snakemake compares names, and the rule may spell the path in another way than the table.
        for path in dict.fromkeys([given, given.absolute(), Path(os.path.relpath(given))]):
            inside = [path / name for name in run.own_output_names if "{" not in name]
            made += list(filter(run.is_own_output, [str(path)])) or list(
                filter(run.is_own_output, map(str, inside))
            )
    return made


def without_those_after(
    waiting: Collection[AnyStage], stages: Iterable[AnyStage]
) -> list[AnyStage]:
    """Gives the stages that are not among `waiting`, and depend on none of those."""

    @cache
    def waits(stage: AnyStage) -> bool:
        return stage in waiting or any(map(waits, stage.upstream))

    return [stage for stage in stages if not (waiting and waits(stage))]


def answer_question(graph: Graph, run: SnakemakeRun) -> None:
    if os.environ.get(QUESTION_VARIABLE):
        titles = [stage.spec.title for stage in graph.stages if made_files(stage, run)]
        print(_ANSWER + json.dumps(titles))
        sys.exit(0)


def without_made_input(
    stages: Sequence[AnyStage], campaign: Campaign, config_files: Sequence[Path]
) -> list[AnyStage]:
    """Gives the stages that a command can check now. Only Snakemake knows the user's rules."""
    if not has_own_rules() or not input_problems(stages):
        return list(stages)
    asked = dry_run(campaign, config_files, QUESTION_VARIABLE)
    if _ANSWER not in asked.stdout:
        raise UserError(f"Snakemake cannot read the Snakefile; it says: {asked.stderr.strip()}")
    titles = json.loads(asked.stdout.partition(_ANSWER)[2].splitlines()[0])
    return without_those_after({s for s in stages if s.spec.title in titles}, stages)


def dry_run(
    campaign: Campaign, config_files: Sequence[Path], variable: str
) -> subprocess.CompletedProcess[str]:
    """Has Snakemake read the Snakefile, with a variable set that asks it a question."""
    command = [
        sys.executable,
        "-P",
        "-m",
        "snakemake",
        "--dry-run",
        f"--profile={campaign.profile}",
    ]
    command += ["--configfile", *map(str, config_files)] if config_files else []
    environment = os.environ | {variable: "yes"}
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
