"""Every test here has the stored campaign, and a client that can reach only the stand-in Hub."""

import json
import shutil
import socket
import warnings
from copy import deepcopy
from pathlib import Path

import huggingface_hub
import pytest
from huggingface_hub import file_download

from manyt5.cli.publish import publish
from manyt5.publishing import patience
from manyt5.settings.config import read_config
from support.campaigns import Campaign
from support.hub import OWNER, TOKEN, StandInHub
from support.stored import FINISHED, unpack

# Publishing must do without these, and leaving them out makes each copy quick.
_UNUSED = [".manyt5", "logs", "checkpoints", "tensorboard", "tokens", "tokenizer", "text", "ner"]
_UNUSED += ["corpus", "examples", "envs", "schemas"]


def only_for(url, look_up):
    """Fails a test before it connects to anything else, a proxy included."""

    def guarded(host, port, *arguments, **options):
        if f"http://{host}:{port}" != url:
            pytest.fail(f"the client tried to reach {host}:{port}, which is not the stand-in")
        return look_up(host, port, *arguments, **options)

    return guarded


@pytest.fixture(autouse=True)
def hub(monkeypatch, tmp_path):
    with StandInHub() as made:
        environment = {
            "HF_ENDPOINT": made.url,
            "HF_TOKEN": TOKEN,
            "HF_HOME": str(tmp_path / "hf-home"),
            "HF_HUB_CACHE": str(tmp_path / "hf-home/hub"),
            "HF_HUB_OFFLINE": "0",
            "HF_HUB_DISABLE_XET": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "no_proxy": "127.0.0.1",
        }
        # The client has read its environment already, if another test has imported it.
        constants = {
            "ENDPOINT": made.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": made.url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_TOKEN_PATH": str(tmp_path / "hf-home/token"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_XET": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
        }
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        for name, value in constants.items():
            monkeypatch.setattr(huggingface_hub.constants, name, value)
        # Older clients keep a copy of this one.
        name = "HUGGINGFACE_CO_URL_TEMPLATE"
        monkeypatch.setattr(file_download, name, constants[name], raising=False)
        monkeypatch.setattr(socket, "getaddrinfo", only_for(made.url, socket.getaddrinfo))
        # The client's own call for an upload is deprecated in its HTTP library.
        warnings.filterwarnings("ignore", "Use 'content=", DeprecationWarning)
        yield made


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    """The seconds that manyt5 would have slept."""
    seconds = []
    monkeypatch.setattr(patience, "_wait", seconds.append)
    return seconds


class Publisher(Campaign):
    def __init__(self, folder, stored, capsys):
        shutil.copytree(stored.folder, folder, ignore=shutil.ignore_patterns(*_UNUSED))
        self.folder, self.profile, self.environment, self._processes = folder, "local", {}, []
        self.config, self._capsys, self.whole = deepcopy(stored.config), capsys, stored
        self.model = self.results / "models" / FINISHED
        self.export, self.repository = self.model / "hf", f"{OWNER}/t5-{FINISHED}"
        self.set(to=f"{OWNER}/t5-{{model}}", license="apache-2.0")

    def set(self, **settings):
        return self.configure(top={"publish": self.config.get("publish", {}) | settings})

    def publish(self, *models, dry_run=False, overwrite=False, cards=None):
        self._capsys.readouterr()
        publish(read_config(Path("profiles/local"), []), models, dry_run, overwrite, cards)
        return "".join(self._capsys.readouterr())

    def change(self, path, change):
        """Changes a JSON file under `models` in place."""
        file = self.results / "models" / path
        content = json.loads(file.read_bytes())
        change(content)
        file.write_text(json.dumps(content))

    def add_milestone(self, step):
        """Its weights differ from the finished model's in their last number."""
        folder = shutil.copytree(self.export, self.model / f"hf-step-{step}")
        weights = folder / "model.safetensors"
        weights.write_bytes(weights.read_bytes()[:-4] + step.to_bytes(4, "little"))
        self.change(folder / "record.json", lambda record: record["manifest"].update(step=step))
        return folder

    def add_to_card(self, text):
        with (self.export / "README.md").open("a") as file:
            file.write(text)


@pytest.fixture(scope="session")
def unpacked(tmp_path_factory):
    return unpack(Campaign(tmp_path_factory.mktemp("stored") / "campaign"))


@pytest.fixture
def stored(unpacked, tmp_path, monkeypatch, capsys):
    with Publisher(tmp_path / "stored", unpacked, capsys) as made:
        monkeypatch.chdir(made.folder)
        yield made
