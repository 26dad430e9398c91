"""Rendering Jinja2 templates into the build folder."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from typing import Any

import jinja2

from hitrun.files import data_path, read_text, shown, tidy
from hitrun.platforms import BY_NAME, catalogue
from hitrun.process.supervisor import StoppedError
from hitrun.spec.sandbox import Sandbox

_OUTPUT_MIB = 16


class RenderError(Exception):
    pass


class _Loader(jinja2.BaseLoader):
    """Looks beside the template, then in `drivers/`, and remembers where it looked."""

    def __init__(self, folder: str) -> None:
        self.folders = (folder, data_path("drivers"))
        self.read: list[str] = []

    def get_source(self, environment: jinja2.Environment, template: str) -> tuple[str, str, Callable[[], bool]]:
        for folder in self.folders:
            path = tidy(os.path.join(folder, template))
            self.read.append(path)
            if os.path.isfile(path):
                return read_text(path), path, lambda: True
        raise jinja2.TemplateNotFound(template, f"no template '{template}'")


class _Templates(Sandbox):
    """A template is a program and may loop for ever, so each of its calls looks whether the run has been stopped."""

    raise_if_stopped: Callable[[], None]

    def call(self, context: Any, function: Any, /, *arguments: Any, **named: Any) -> Any:
        self.raise_if_stopped()
        return super().call(context, function, *arguments, **named)


def _as_cpp(value: Any) -> Any:
    return str(value).lower() if isinstance(value, bool) else value


def _environment(loader: _Loader, platform: str) -> _Templates:
    environment = _Templates(
        _OUTPUT_MIB << 20,
        f"{_OUTPUT_MIB} MiB",
        loader=loader,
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
    except Exception as error:
        return f"{shown(path)}:{getattr(error, 'lineno', None) or 1}:1: {_explain(error)}"
    return None


def render(
    path: str, platform: str, variables: Mapping[str, Any], raise_if_stopped: Callable[[], None]
) -> tuple[str, list[str]]:
    """The text, and the files that went into it."""
    loader = _Loader(os.path.dirname(path))
    pieces, size = [], 0
    environment = _environment(loader, platform)
    environment.raise_if_stopped = raise_if_stopped
    try:
        output = environment.get_template(os.path.basename(path)).generate(variables)
        for piece in output:
            pieces.append(piece)
            size += len(piece)
            if size > _OUTPUT_MIB << 20:
                # Raised inside the template, so that it has a line.
                output.throw(RenderError(f"the template is past the limit of {_OUTPUT_MIB} MiB of output"))  # type: ignore[attr-defined]
    except StoppedError:
        raise
    except Exception as error:  # A template is a program, and may raise anything.
        raise RenderError(f"{_place_of(error, loader) or shown(path)}: {_explain(error)}") from None
    tables = data_path("drivers", "data")
    return "".join(pieces), [*loader.read, *(os.path.join(tables, name) for name in os.listdir(tables))]


def _place_of(error: BaseException, loader: _Loader) -> str:
    """The innermost line of a template on the way to the error."""
    place, entry = "", error.__traceback__
    while entry:
        frame = entry.tb_frame
        if frame.f_code.co_filename in loader.read:
            # Jinja turns its Python lines into the template's only for an Exception that passes through it.
            template = frame.f_globals.get("__jinja_template__")
            line = template.get_corresponding_lineno(entry.tb_lineno) if template else entry.tb_lineno
            place = f"{shown(frame.f_code.co_filename)}:{line}"
        entry = entry.tb_next
    return place


def _explain(error: BaseException) -> str:
    if isinstance(error, RecursionError):
        return "the template nests or calls itself too deeply"
    return str(getattr(error, "message", None) or error)[:2000] or type(error).__name__
