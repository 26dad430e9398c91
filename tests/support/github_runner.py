"""A small model of how GitHub's runner reads a step's output, and a step to run hitrun in."""

import re
from typing import NamedTuple

NAMES = ("error", "warning", "notice", "debug", "group", "add-mask", "set-output", "stop-commands")
# What .NET trims.
WHITE_SPACE = " \t\v\f\x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
_IN_DATA = {"%0D": "\r", "%0A": "\n", "%25": "%"}
_IN_PROPERTY = {"%3A": ":", "%2C": ","} | _IN_DATA


class Command(NamedTuple):
    name: str
    properties: dict
    data: str

    @property
    def title(self):
        return self.properties["title"]

    @property
    def place(self):
        return "file" in self.properties and f"{self.properties['file']}:{self.properties['line']}"


def _unescaped(text, codes):
    for code, character in codes.items():
        text = text.replace(code, character)
    return text


def _command(line):
    new = re.match(r"::(.*?)::(.*)", line.lstrip(WHITE_SPACE))
    old = re.search(r"##\[(.*?)\](.*)", line)
    for found in filter(None, (new, old)):
        name, _, properties = found[1].partition(" ")
        if name.lower() in NAMES:
            pairs = (each.partition("=") for each in properties.strip(WHITE_SPACE).split(","))
            values = {key: _unescaped(value, _IN_PROPERTY) for key, _, value in pairs if value}
            return Command(name, values, _unescaped(found[2], _IN_DATA))
    return None


def commands_in(output):
    return list(filter(None, map(_command, re.split(r"\r\n|\r|\n", output.removeprefix("\ufeff")))))


def errors_of(result):
    return [each for each in commands_in(result.text) if each.name == "error"]


def enter_step(project):
    """Gives the step's summary file."""
    summary = project.write("step/summary", "")
    project.env |= {
        "GITHUB_ACTIONS": "true",
        "GITHUB_WORKSPACE": str(project.path),
        "GITHUB_STEP_SUMMARY": str(summary),
    }
    return summary
