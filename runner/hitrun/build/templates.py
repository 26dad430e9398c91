"""Rendering Jinja2 templates into the build folder. Imported only when one is out of date."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from typing import Any

import jinja2
import msgspec
from jinja2.sandbox import SandboxedEnvironment

from hitrun.build import confined
from hitrun.files import data_path, read_text, shown, tidy
from hitrun.platforms import BY_NAME, catalogue

_OUTPUT_MIB = 16
_TOO_LONG = f"the template is past the limit of {confined.SECONDS} s of processor time"
_TOO_LARGE = f"the template is past the limit of {confined.MEMORY_MIB} MiB of memory"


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


class _Sandbox(SandboxedEnvironment):
    # Jinja would otherwise work these out while it compiles, where a fault has no line.
    intercepted_binops = frozenset(("*", "**"))


def _as_cpp(value: Any) -> Any:
    return str(value).lower() if isinstance(value, bool) else value


def _environment(loader: _Loader, platform: str) -> SandboxedEnvironment:
    environment = _Sandbox(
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
    def compile_only() -> bytes:
        loader = _Loader(os.path.dirname(path))
        try:
            _environment(loader, catalogue.PLATFORMS[0]).get_template(os.path.basename(path))
        except (Exception, confined.OutOfTime) as error:
            return os.fsencode(f"{shown(path)}:{getattr(error, 'lineno', None) or 1}:1: {_explain(error)}")
        return b""

    fault = confined.call(compile_only, lambda: None)
    if fault is None:
        return f"{shown(path)}:1:1: {_TOO_LONG}"
    return os.fsdecode(fault) or None


def render(path: str, platform: str, variables: Mapping[str, Any]) -> tuple[str, list[str]]:
    """The text, and the files that went into it. Only for hitrun's own templates, as nothing limits its time."""
    loader = _Loader(os.path.dirname(path))
    pieces, size = [], 0
    try:
        output = _environment(loader, platform).get_template(os.path.basename(path)).generate(variables)
        for piece in output:
            pieces.append(piece)
            size += len(piece)
            if size > _OUTPUT_MIB << 20:
                # Raised inside the template, so that it has a line.
                output.throw(RenderError(f"the template is past the limit of {_OUTPUT_MIB} MiB of output"))  # type: ignore[attr-defined]
    except (Exception, confined.OutOfTime) as error:  # A template is a program, and may raise anything.
        raise RenderError(f"{_place_of(error, loader) or shown(path)}: {_explain(error)}") from None
    tables = data_path("drivers", "data")
    return "".join(pieces), [*loader.read, *(os.path.join(tables, name) for name in os.listdir(tables))]


def render_confined(
    path: str, platform: str, variables: Mapping[str, Any], raise_if_stopped: Callable[[], None]
) -> tuple[str, list[str]]:
    """As `render`, within the limits on time and memory."""

    def answer() -> bytes:
        try:
            text, sources = render(path, platform, variables)
            return msgspec.msgpack.encode((b"", _encoded(text), list(map(_encoded, sources))))
        except RenderError as error:
            fault = str(error)
        except UnicodeError as error:
            fault = f"{shown(path)}: {error}"
        return msgspec.msgpack.encode((fault.encode(errors="replace"), b"", []))

    _environment(_Loader(""), platform)  # Loads the tables once, and not in every child.
    packed = confined.call(answer, raise_if_stopped)
    if packed is None:
        raise RenderError(f"{shown(path)}: {_TOO_LONG}, or of {confined.MEMORY_MIB} MiB of memory")
    fault, text, sources = msgspec.msgpack.decode(packed, type=tuple[bytes, bytes, list[bytes]])
    if fault:
        raise RenderError(fault.decode())
    return text.decode(errors="surrogateescape"), [each.decode(errors="surrogateescape") for each in sources]


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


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
    if isinstance(error, confined.OutOfTime):
        return _TOO_LONG
    if isinstance(error, MemoryError):
        return _TOO_LARGE
    if isinstance(error, RecursionError):
        return "the template nests or calls itself too deeply"
    return str(getattr(error, "message", None) or error)[:2000]
