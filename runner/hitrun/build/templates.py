"""Rendering Jinja2 templates into the build folder. Imported only when one is out of date."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from typing import Any

import jinja2
from jinja2.sandbox import SandboxedEnvironment

from hitrun.files import data_path, read_text, shown
from hitrun.platforms import BY_NAME, catalogue


class RenderError(Exception):
    pass


class _Loader(jinja2.BaseLoader):
    """Looks beside the template, then in `drivers/`, and remembers what it read."""

    def __init__(self, folder: str) -> None:
        self.folders = (folder, data_path("drivers"))
        self.read: list[str] = []

    def get_source(self, environment: jinja2.Environment, template: str) -> tuple[str, str, Callable[[], bool]]:
        for folder in self.folders:
            if os.path.isfile(path := os.path.normpath(os.path.join(folder, template))):
                self.read.append(path)
                return read_text(path), path, lambda: True
        raise jinja2.TemplateNotFound(template, f"no template '{template}'")


def _as_cpp(value: Any) -> Any:
    return str(value).lower() if isinstance(value, bool) else value


def _environment(loader: _Loader, platform: str) -> SandboxedEnvironment:
    environment = SandboxedEnvironment(
        loader=loader,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        finalize=_as_cpp,
    )
    native = {}
    if not BY_NAME[platform].hip_is_native:
        native = {entry.hip: entry.cuda for entry in catalogue.api() if entry.cuda}
    environment.filters["native"] = lambda text: re.sub(r"\w+", lambda word: native.get(word[0], word[0]), text)
    environment.globals.update(
        platform=platform,
        attributes=list(catalogue.attributes().values()),
        properties=catalogue.properties(),
        fields=catalogue.fields(),
        errors=catalogue.errors(),
        api=catalogue.api(),
        p2p=catalogue.p2p(),
    )
    return environment


def syntax_fault(path: str) -> str | None:
    try:
        _environment(_Loader(os.path.dirname(path)), catalogue.PLATFORMS[0]).get_template(os.path.basename(path))
    except jinja2.TemplateSyntaxError as error:
        return f"{shown(path)}:{error.lineno}:1: {error.message}"
    return None


def render(path: str, platform: str, variables: Mapping[str, Any]) -> tuple[str, list[str]]:
    """The text, and the files that went into it."""
    loader = _Loader(os.path.dirname(path))
    try:
        text = _environment(loader, platform).get_template(os.path.basename(path)).render(variables)
    except Exception as error:  # A template is a program, and may raise anything.
        place, frame = shown(path), error.__traceback__
        while frame:
            if frame.tb_frame.f_code.co_filename in loader.read:
                place = f"{shown(frame.tb_frame.f_code.co_filename)}:{frame.tb_lineno}"
            frame = frame.tb_next
        raise RenderError(f"{place}: {getattr(error, 'message', None) or error}") from None
    tables = data_path("drivers", "data")
    return text, [*loader.read, *(os.path.join(tables, name) for name in os.listdir(tables))]
