"""A real container image with the library versions of LUMI's, and the real module that it needs."""

import io
import json
import os
import subprocess
import tarfile
from hashlib import sha256
from pathlib import Path

from support import text

SITE = Path(os.environ.get("MANYT5_TEST_SITE", Path(__file__).parents[2] / ".site")).resolve()
LMOD = Path("/usr/share/lmod/lmod/init/bash")
MODULE = "lumi-aif-singularity-bindings"
# It notes each task's environment, in the folder that the job was submitted from.
_ENTRY_POINT = """\
#!/bin/sh
[ -z "$SLURM_PROCID" ] || env >"env-$SLURM_JOB_NAME-$SLURM_PROCID.txt"
exec "$@"
"""
# Only the second image has this Python. It notes its environment wherever it is run.
SECOND_PYTHON = "/second-python"
_SECOND_PYTHON = """\
#!/bin/sh
env >"env-${SLURM_JOB_NAME:-login-node}-$SLURM_PROCID.txt"
exec python "$@"
"""


def why_no_image():
    if os.geteuid() != 0:
        return "the tests' container needs root"
    if not LMOD.exists():
        return "the tests' container needs Debian's lmod"
    return None if (SITE / "installed").exists() else "the tests' container needs `make test-site`"


class Image:
    """It is small, since Python and the system's programs are bound into it from this machine.

    It is built from a Docker archive, as LUMI's is, and so has the same script behind `run`.
    """

    def __init__(self, folder, project_folders):
        self.path, self.modules = folder / "an image's $HOME.sif", folder / "modules"
        self.environment = {
            "SINGULARITY_BIND": f"/usr,/etc/alternatives,/etc/ld.so.cache,{SITE}",
            # Root has not got all its capabilities on every machine.
            "APPTAINER_NO_PRIVS": "1",
            "APPTAINER_CACHEDIR": str(folder / "cache"),
            **_lmod_variables(),
        }
        _write_docker_archive(folder / "docker.tar")
        self.call("singularity", "build", self.path, f"docker-archive:{folder}/docker.tar")
        lines = [f'append_path("SINGULARITY_BIND", "{each}", ",")' for each in project_folders]
        text.write(self.modules / f"{MODULE}.lua", "\n".join(lines).encode())

    def build_second(self, path):
        """Builds an image with another Python, and with IMAGE=second in its environment."""
        archive = self.path.with_name("second.tar")
        _write_docker_archive(archive, {SECOND_PYTHON[1:]: _SECOND_PYTHON.encode()}, "second")
        self.call("singularity", "build", path, f"docker-archive:{archive}")

    def call(self, *command, succeeds=True, cwd=None, **variables):
        environment = self._with_runtime(os.environ) | variables
        run = subprocess.run(
            command, env=environment, cwd=cwd, capture_output=True, text=True, check=False
        )
        assert (run.returncode == 0) == succeeds, run.stdout + run.stderr
        return run.stdout if succeeds else run.stderr

    def build_overlay(self, envs):
        """Runs the script that users run, with its packages from a folder."""
        offline = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(SITE / "wheels")}
        return self.call(envs / "lumi-overlay.sh", self.path.name, cwd=self.path.parent, **offline)

    def host(self, campaign, overlay):
        """Gives a campaign that is on the LUMI profile its container and module back."""
        self.give_runtime(campaign)
        (campaign.folder / "envs/lumi-overlay.sqsh").symlink_to(overlay)
        del campaign.config["site"]["modules"]
        site = {"container": str(self.path), "module_paths": [str(self.modules)]}
        return campaign.configure(site=site | {"cache_root": str(campaign.folder.parent)})

    def give_runtime(self, campaign):
        campaign.environment = self._with_runtime(campaign.environment)

    def _with_runtime(self, environment):
        path = f"{environment['PATH']}:{SITE}/runtime/bin"
        return {**environment, **self.environment, "PATH": path, "PYTHONPATH": ""}


def environments(campaign, rule):
    """Gives what each of the rule's tasks found inside the container."""
    files = sorted(campaign.folder.glob(f"env-{rule}-*"))
    return [dict(line.partition("=")[::2] for line in f.read_text().splitlines()) for f in files]


def _lmod_variables():
    """Gives what a login shell with Lmod exports, which includes the function `module`."""
    listing = subprocess.check_output(["/bin/bash", "-c", f". {LMOD} && env -0"], env={}, text=True)
    variables = dict(entry.split("=", 1) for entry in listing.split("\0") if entry)
    return {k: v for k, v in variables.items() if k.startswith(("LMOD", "BASH_FUNC_", "MODULE"))}


def _tar(files, links=None):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(data), 0o755
            archive.addfile(member, io.BytesIO(data))
        for name, target in (links or {}).items():
            member = tarfile.TarInfo(name)
            member.type, member.linkname = tarfile.SYMTYPE, target
            archive.addfile(member)
    return content.getvalue()


def _write_docker_archive(path, programs=None, name="first"):
    links = {each: f"usr/{each}" for each in ("bin", "sbin", "lib", "lib64")}
    # The runtime adds the user to these two only if they exist.
    empty = dict.fromkeys(["etc/passwd", "etc/group", "usr/.bound"], b"")
    layer = _tar({"entry-point": _ENTRY_POINT.encode(), **(programs or {}), **empty}, links)
    # As in LUMI's image, the packages are on PYTHONPATH.
    variables = [
        f"IMAGE={name}",
        f"PATH={SITE}/python/bin:/usr/bin",
        f"PYTHONPATH={SITE}/python/lib/python3.12/site-packages",
    ]
    config = {
        "architecture": "amd64",
        "os": "linux",
        "config": {"Entrypoint": ["/entry-point"], "Env": variables},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{sha256(layer).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": ["image:test"], "Layers": ["layer.tar"]}]
    documents = {"config.json": config, "manifest.json": manifest}
    files = {file: json.dumps(document).encode() for file, document in documents.items()}
    path.write_bytes(_tar(files | {"layer.tar": layer}))
