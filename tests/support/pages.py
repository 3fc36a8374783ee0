"""The code in the docs' pages, so that tests run what users read."""

import re

from manyt5.campaign.assets import assets_root


def page(name):
    return (assets_root() / "docs" / name).read_text()


def code_blocks(name):
    """Gives each block that begins with a comment naming its file, by that name."""
    found = re.findall(r"^```(\w+)\n# ([\w./]+).*?\n(.*?)^```", page(name), re.M | re.S)
    return {file: (kind, code) for kind, file, code in found}
