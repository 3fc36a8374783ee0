"""The commands and their options. Each loads its code when it runs, so that all start quickly."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from manyt5 import __version__
from manyt5.campaign.assets import create_campaign
from manyt5.campaign.campaign import load_campaign
from manyt5.campaign.config import read_config
from manyt5.campaign.errors import UserError
from manyt5.campaign.paths import Results
from manyt5.campaign.profiles import find_profile
from manyt5.campaign.stages import Graph, pending_stages
from manyt5.reporting.forecast import Forecast
from snakemake_executor_plugin_submitit.slurm import NoAnswerError

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Profile = Annotated[
    str | None,
    typer.Option(help="Default: $SNAKEMAKE_PROFILE, else the last one used here, else local."),
]
ConfigFiles = Annotated[
    list[Path] | None,
    typer.Option("--configfile", help="Overrides config/config.yaml, as it does for snakemake."),
]
Model = Annotated[str, typer.Argument(metavar="MODEL")]


def _results(profile: str | None, config_files: list[Path] | None) -> Results:
    """Needs no valid table, so that jobs can be stopped whatever has been edited."""
    return Results(read_config(find_profile(profile), config_files or []).results)


def _forecast(profile: str | None, config_files: list[Path] | None) -> Forecast:
    graph = Graph(load_campaign(find_profile(profile), config_files or []))
    graph.refuse_changes_under_trainings()
    return Forecast(graph)


@app.callback(invoke_without_command=True)
def _root(version: Annotated[bool, typer.Option("--version")] = False) -> None:
    """From a table of languages to trained T5 models. Commands work on the current folder."""
    if version:
        print(__version__)
        raise typer.Exit


@app.command()
def init(folder: Annotated[Path, typer.Argument(metavar="DIR")]) -> None:
    """Make a new campaign in DIR."""
    create_campaign(folder)
    print(
        f"Made a campaign in {folder.resolve()}\n"
        "Edit languages.tsv and config/config.yaml there, and run\n"
        "  snakemake --profile profiles/local -n"
    )


@app.command()
def demo(folder: Annotated[Path, typer.Argument(metavar="DIR")] = Path("demo")) -> None:
    """Train three small models on synthetic text in DIR, and let them fill in blanks."""
    from manyt5.demo.run import run_demo

    run_demo(folder)


@app.command()
def doctor(profile: Profile = None, config_files: ConfigFiles = None) -> None:
    """Check the account, partitions, image, corpus and space."""
    from manyt5.cli.doctor import doctor

    raise typer.Exit(0 if doctor(_forecast(profile, config_files)) else 1)


@app.command()
def submit(
    arguments: Annotated[
        list[str] | None, typer.Argument(metavar="[-- SNAKEMAKE ARGUMENTS]")
    ] = None,
    profile: Profile = None,
    config_files: ConfigFiles = None,
) -> None:
    """Run the controller as a Slurm job that renews itself."""
    from manyt5.cli.submit import submit_controller
    from manyt5.workflow.preflight import account_problems, problems_before_running

    forecast = _forecast(profile, config_files)
    pending = [stage.spec for stage in pending_stages(forecast.graph.exports) if not stage.manifest]
    # Snakemake's arguments may narrow the run down; the controller checks that for itself.
    found = (
        account_problems(forecast.site) if arguments else problems_before_running(pending, forecast)
    )
    if problems := list(found):
        raise UserError(*problems)
    overrides = ["--configfile", *map(str, config_files)] if config_files else []
    submit_controller(forecast.campaign, [*(arguments or []), *overrides])


@app.command()
def cancel(
    model: Annotated[str | None, typer.Argument(metavar="[MODEL]")] = None,
    wait: Annotated[bool, typer.Option(help="Wait until the jobs have stopped.")] = True,
    profile: Profile = None,
    config_files: ConfigFiles = None,
) -> None:
    """Save and stop one model's jobs, or all of them."""
    from manyt5.cli.cancel import cancel

    cancel(_results(profile, config_files), model, wait)


@app.command()
def retrain(model: Model, profile: Profile = None, config_files: ConfigFiles = None) -> None:
    """Move a model's run aside, so that the next snakemake run trains it anew."""
    from manyt5.cli.retrain import retrain

    retrain(_results(profile, config_files), model)


@app.command()
def export(
    model: Model,
    step: Annotated[int | None, typer.Option(help="Default: the newest checkpoint.")] = None,
    best: Annotated[bool, typer.Option("--best", help="The best by validation loss.")] = False,
    profile: Profile = None,
    config_files: ConfigFiles = None,
) -> None:
    """Export one of a model's checkpoints to hf-step-N, beside its hf folder."""
    from manyt5.cli.export_step import export_step

    export_step(load_campaign(find_profile(profile), config_files or []), model, step, best)


def main() -> None:
    try:
        app()
    except UserError as error:
        sys.exit(f"manyt5: {error}")
    except NoAnswerError as error:
        sys.exit(f"manyt5: Slurm does not answer ({error}); try again when it does")
