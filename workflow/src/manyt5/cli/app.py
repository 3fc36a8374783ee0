"""The commands and their options."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from manyt5 import __version__
from manyt5.campaign.assets import create_campaign
from manyt5.campaign.errors import UserError

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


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


def main() -> None:
    try:
        app()
    except UserError as error:
        sys.exit(f"manyt5: {error}")
