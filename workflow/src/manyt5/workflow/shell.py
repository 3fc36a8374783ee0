"""A job's shell line. Every path and name in it is quoted, and so stays text."""

import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from manyt5.campaign.site import Site

OVERLAY_MOUNT = "/user-software"


def _preparations(site: Site) -> list[str]:
    steps = []
    if site.modules:
        steps.append("module --quiet purge")
        steps += [shlex.join(["module", "use", path]) for path in site.module_paths]
        steps.append(shlex.join(["module", "--quiet", "load", *site.modules]))
    for name, value in site.environment.items():
        steps.append(f"unset {name}" if value is None else f"export {name}={shlex.quote(value)}")
    if site.cache_variables:
        # A node's /tmp is shared between users and jobs.
        root = f'{shlex.quote(site.cache_root)}/"manyt5-$(id -u)-${{SLURM_JOB_ID:-$$}}"'
        steps.append(f"caches={root}")
        steps += [f'export {name}="$caches/{name}"' for name in site.cache_variables]
        folders = " ".join(f'"${name}"' for name in site.cache_variables)
        steps.append(f"(umask 077 && mkdir -p {folders})")
    return steps


def overlay_of(site: Site) -> str | None:
    """An image that has all we need can do without one."""
    return site.overlay if site.container and site.overlay and Path(site.overlay).exists() else None


def python_line(site: Site, arguments: Sequence[str]) -> str:
    """Runs the site's Python, inside its container if it has one."""
    command = [site.python or ("python" if site.container else sys.executable), *arguments]
    if site.container:
        binds = list(site.container_binds)
        if overlay := overlay_of(site):
            binds.append(f"{overlay}:{OVERLAY_MOUNT}:image-src=/")
        options = [word for bind in binds for word in ("--bind", bind)]
        command = [*site.container_command, *options, site.container, *command]
    return " && ".join([*_preparations(site), shlex.join(command)])


def worker_line(site: Site, snapshot: Path, spec_file: Path, cores: int) -> str:
    # "./" keeps a path that begins with a dash from being read as an option.
    paths = [str(path) if path.is_absolute() else f"./{path}" for path in (snapshot, spec_file)]
    overlay = ["--overlay", OVERLAY_MOUNT] if overlay_of(site) else []
    return python_line(site, [*paths, "--cores", str(cores), *overlay])


def shown_and_logged(line: str, logs: Sequence[Path]) -> str:
    """tee outlives Ctrl-C and a closed terminal, as the job must in order to save its work."""
    tee = shlex.join(["tee", "-a", "-i", "-p", "--", *map(str, logs)])
    return f"{{ {line}; }} 2>&1 | {tee}"
