"""The test cluster's two users, who are in one group and have no account on the machine."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from manyt5.campaign.assets import assets_root
from support.campaigns import Process

USERS = {"owner": 61001, "colleague": 61002}
GROUP = 61000


def _copy(source, target, *left_out):
    def link_or_copy(one, other):
        try:
            os.link(one, other)
        except OSError:
            shutil.copy2(one, other)

    ignored = shutil.ignore_patterns(*left_out)
    shutil.copytree(source, target, True, ignored, link_or_copy, dirs_exist_ok=True)


def install_for_everyone(folder):
    """Copies Python, its packages and the checkout, which may all lie in root's home."""
    base, packages = Path(sys.base_prefix), Path(sysconfig.get_path("purelib"))
    python = Path(sys.executable).resolve()
    if base != Path("/usr"):
        _copy(base, folder / "python", "site-packages", "test")
        python = folder / "python" / python.relative_to(base)
    _copy(packages, folder / "packages", "*.pth")
    _copy(assets_root() / "workflow", folder / "checkout/workflow")
    paths = [folder / "checkout/workflow/src", folder / "packages"]
    return python, {
        "PYTHONPATH": os.pathsep.join(map(str, paths)),
        "LD_LIBRARY_PATH": str(folder / "python/lib"),
    }


class User:
    def __init__(self, name, cluster, campaign, installed, umask):
        self._campaign, (self._python, environment) = campaign, installed
        home = campaign.folder.parent / name
        home.mkdir()
        os.chown(home, USERS[name], USERS[name])
        environment = environment | {"HOME": home, "USER": name, "PATH": "/usr/bin:/bin"}
        environment["SLURM_CONF"] = cluster.environment["SLURM_CONF"]
        self._prefix = cluster.command_as(name, umask, environment)
        self._home, self.processes = home, []

    def spawn(self, *arguments):
        log = self._home / f"{len(self.processes)}.out"
        command = [*self._prefix, self._python, "-P", "-m", *arguments]
        self.processes.append(Process(command, self._campaign.folder, log, {}))
        return self.processes[-1]

    def start(self, *targets):
        return self.spawn("snakemake", *targets, "--profile", "profiles/lumi")

    def manyt5(self, *arguments, succeeds=True):
        return self.spawn("manyt5.cli", *arguments, "--profile", "lumi").finish(succeeds)


def hand_over(folder):
    """Makes a folder the owner's, and writable by the group, but without the set-group-ID bit."""
    subprocess.run(["chown", "-R", f"{USERS['owner']}:{GROUP}", folder], check=True)
    subprocess.run(["chmod", "-R", "g+rwX,o=", folder], check=True)
