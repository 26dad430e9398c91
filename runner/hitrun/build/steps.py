"""From a target to the commands that build it."""

from __future__ import annotations

import os
import shlex
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from hitrun.build import mpi, runtime
from hitrun.build.arguments import ShellCommand
from hitrun.build.ledger import STEPS_DIR
from hitrun.build.toolchain import Compiler, Toolchain, ToolNames
from hitrun.build.workspace import PlanError, Workspace, is_tame
from hitrun.errors import SpecError
from hitrun.files import STATE_DIR, digest, readable, shown, slug
from hitrun.spec.models import Recipe, Target, with_needs

_LINKED_AS_IS = (".o", ".a", ".so")
_ONLY_LINKING = ("-l", "-L", "-Wl,", "-Xlinker")
_TAKE_NEXT_WORD = ("-l", "-L", "-Xlinker", "-x", "-D", "-I")
_HOST_COMPILER_FLAGS = ("-ccbin", "--compiler-bindir")


class Step(Struct, eq=False):
    key: str
    title: str
    command: str
    identity: str  # Of the compilers, so that a new one rebuilds.
    inputs: list[str]
    outputs: list[str]
    after: list[Step]
    kind: Literal["command", "copy", "link", "host", "hipcc", "nvcc"] = "copy"  # The last three compile.
    arguments: Sequence[str] = ()  # The words that may name more files for it to read.
    programs: Sequence[str] = ()  # Its compilers and launchers.
    depfile: str = ""
    trace: str = ""  # Where the linker lists the files that it read.
    named: Sequence[str] = ()  # The paths in a `command`, which are its inputs if they are files.
    is_of_simulator: bool = False  # Or of the probe that is built with it.

    @property
    def signature(self) -> str:
        """Changes with anything but the content of its files."""
        return digest(self.command, self.identity, self.inputs, self.outputs)


def _without(words: Sequence[str], prefixes: tuple[str, ...]) -> list[str]:
    kept, remaining = [], iter(words)
    for word in remaining:
        if word in ("-Xclang", "-Xcompiler", "-mllvm"):
            kept += [word, next(remaining, "")]
        elif not word.startswith(prefixes) or word.startswith(("-lineinfo", "-lto", "-xc")):
            kept.append(word)
        elif word in _TAKE_NEXT_WORD:
            next(remaining, None)
    return kept


def _host_compilers(flags: Sequence[str]) -> list[str]:
    """Those that the flags tell nvcc to use. A folder stands for the gcc in it."""
    named = []
    for word, following in zip(flags, [*flags[1:], ""], strict=False):
        flag, _, value = word.partition("=")
        if flag in _HOST_COMPILER_FLAGS:
            named.append(value or following)
    return [os.path.join(each, "gcc") if os.path.isdir(each) else each for each in named]


def _language_flags(source: str, family: str) -> list[str]:
    if family == "nvcc" and not source.endswith(".c"):
        return ["-x", "cu"]
    if family == "host" and source.endswith((".cu", ".hip")):
        return ["-x", "c++"]
    return []


def _mode_flag(kind: str, family: str) -> str:
    if kind != "code_object":
        return "-c"
    return "--genco" if family == "hipcc" else "--fatbin"


def missing_inputs(target: Target, recipe: Recipe, build_dir: str) -> list[str]:
    """A fault for each file that the target names and that neither exists nor is built for it."""
    absent = [each for each in recipe.named_files if not os.path.isfile(each.path)]
    if not absent:
        return []
    made = {os.path.join(build_dir, path) for need in with_needs(target.needs) for path in need.outputs}
    return [f"{each.place}: no such file: {shown(each.path)}" for each in absent if each.path not in made]


class StepPlanner:
    def __init__(self, toolchain: Toolchain, workspace: Workspace, simulator: Target | None) -> None:
        self.tools = toolchain
        self.workspace = workspace
        self.runtime = runtime.Runtime(toolchain, workspace)
        self.simulator = simulator
        self.steps: dict[Target, list[Step]] = {}
        self._by_key: dict[str, Step] = {}

    def plan(self, target: Target) -> None:
        """Note the target's steps; the last writes its outputs. What it needs must have been planned."""
        try:
            recipe = target.bind(ToolNames(self.tools)) if target.bind else target.recipe
        except SpecError as error:
            raise PlanError(str(error)) from None
        if missing := missing_inputs(target, recipe, self.workspace.build_dir):
            raise PlanError("\n".join(missing))
        self.steps[target] = [self._command(target, recipe)] if recipe.command else self._compiled(target, recipe)
        for step in self.steps[target]:
            step.is_of_simulator = self.simulator is not None and runtime.serves_every_test(target)

    def _last_steps(self, targets: Sequence[Target]) -> list[Step]:
        return [self.steps[target][-1] for target in targets]

    def _command(self, target: Target, recipe: Recipe) -> Step:
        key = slug(target.id)
        script = self.workspace.write(f"{STEPS_DIR}/{key}.sh", recipe.command + "\n")
        inputs = [script, *(each.path for each in recipe.inputs)]
        command = ShellCommand(recipe.command, self.workspace.build_dir)
        matches = command.matches()
        # Those in the build folder may be its own outputs, which are not there the first time.
        sources = [path for path in matches if self.workspace.local(path) == path]
        tools = sorted(target.tools)
        arches = self.tools.arches if "hipcc" in tools else ()
        return Step(
            key=key,
            title=target.id,
            command=f"sh -e {script}",
            identity=digest(*map(self.tools.identity_of, tools), arches, sources),
            inputs=inputs,
            outputs=list(target.outputs),
            after=self._last_steps(target.needs),
            kind="command",
            arguments=command.words,
            named=[*command.paths(), *matches],
            programs=[path for tool in tools for path in self.tools.programs_of(tool)],
        )

    def _compiler(self, recipe: Recipe, source: str = "") -> Compiler:
        if recipe.host_only or recipe.compiler in ("cxx", "cc"):
            is_c = recipe.compiler == "cc" or (recipe.host_only and source.endswith(".c"))
            return self.tools.cc if is_c else self.tools.cxx
        return self.tools.hipcc if self.tools.platform.compiler == "hipcc" else self.tools.nvcc

    @staticmethod
    def _calls_runtime(recipe: Recipe) -> bool:
        return recipe.host_only or recipe.compiler in ("hipcc", "nvcc")

    def _compiled(self, target: Target, recipe: Recipe) -> list[Step]:
        sources = [self.workspace.local(source.path) for source in recipe.sources]
        include_dirs = [self.workspace.local(folder.path) for folder in recipe.include_dirs]
        if recipe.template:
            name = os.path.basename(recipe.template.path).removesuffix(".j2").removesuffix(".jinja")
            extension = next((each for each in (".c", ".cu", ".hip") if name.endswith(each)), ".cpp")
            path = f"{STATE_DIR}/rendered/{slug(target.id)}{extension}"
            sources.append(self.workspace.render(recipe.template.path, path, recipe.vars))
            # Its quoted includes were written to be found beside the template.
            include_dirs.append(os.path.dirname(recipe.template.path))
        ready_made = [source for source in sources if source.endswith(_LINKED_AS_IS)]
        objects = [self._compile(target, recipe, each, include_dirs) for each in sources if each not in ready_made]
        if recipe.kind in ("object", "code_object"):
            made = ready_made or objects[0].outputs
            copy = shlex.join(["cp", "--", made[0], target.outputs[0]])
            after = [*objects, *self._last_steps(target.needs)]
            return [*objects, Step(slug(target.id), target.id, copy, "", list(made), list(target.outputs), after)]
        return [*objects, self._link(target, recipe, objects, ready_made)]

    def _compile_flags(self, target: Target, recipe: Recipe, family: str, include_dirs: list[str]) -> list[str]:
        flags = [*_without(recipe.flags, _ONLY_LINKING), *(f"-D{each}" for each in recipe.defines)]
        flags += [f"-I{folder}" for folder in include_dirs]
        if self._calls_runtime(recipe):
            flags += self.runtime.compile_flags(target, family, recipe.flags)
        if recipe.mpi:
            flags += mpi.compile_flags(self.tools.mpi_flags)
        if recipe.kind in ("shared", "object"):
            flags += ["-Xcompiler", "-fPIC"] if family == "nvcc" else ["-fPIC"]
        return flags

    def _compile(self, target: Target, recipe: Recipe, source: str, include_dirs: list[str]) -> Step:
        compiler = self._compiler(recipe, source)
        flags = self._compile_flags(target, recipe, compiler.family, include_dirs)
        if "-x" not in flags:
            flags += _language_flags(source, compiler.family)
        words = [*flags, _mode_flag(recipe.kind, compiler.family), source]
        start = [*recipe.compiler_launcher, *compiler.command]
        # A command may write headers, so compiling waits for it. Other needs matter only to the link.
        generators = [need for need in with_needs(target.needs) if need.recipe.command]
        key = f"{readable(os.path.basename(source))}-{digest(start, words, [need.id for need in generators])}"
        if key in self._by_key:
            return self._by_key[key]
        if compiler.family != "host":
            if not is_tame(source):
                words.append(f"-I{os.path.dirname(source)}")
            words = self._tamed(key, words)
        output, depfile = f"{STEPS_DIR}/{key}.o", f"{STEPS_DIR}/{key}.d"
        launchers, launchers_identity = self.tools.launcher((*recipe.compiler_launcher, *_host_compilers(flags)))
        is_users_file = os.path.isabs(source) and target.spec is not runtime.BUILT_IN
        step = self._by_key[key] = Step(
            key=key,
            title=shown(source) if is_users_file else runtime.title_of(target),
            command=shlex.join([*start, *words, "-MD", "-MF", depfile, "-o", output]),
            identity=digest(compiler.identity, launchers_identity),
            inputs=[source],
            outputs=[output],
            after=self._last_steps(generators),
            kind=compiler.family,
            arguments=[*compiler.flags, *flags],
            programs=[*launchers, *compiler.programs],
            depfile=depfile,
        )
        return step

    def _tamed(self, key: str, words: Sequence[str]) -> list[str]:
        """The same flags, with paths and macros that the vendors' compilers would mangle given another way."""
        tamed, macros = [], []
        for word in words:
            if is_tame(word):
                tamed.append(word)
            elif word.startswith(("-I", "-L")):
                tamed.append(word[:2] + self.workspace.tame(word[2:]))
            elif word.startswith("-D"):
                name, has_value, value = word[2:].partition("=")
                body = value.replace("\n", "\\\n") if has_value else "1"
                macros.append(f"#define {name} {body}\n")
            else:
                tamed.append(self.workspace.tame(word) if os.path.exists(self.workspace.absolute(word)) else word)
        if macros:
            tamed += ["-include", self.workspace.write(f"{STEPS_DIR}/{key}.h", "".join(macros))]
        return tamed

    def _link(self, target: Target, recipe: Recipe, objects: list[Step], ready_made: list[str]) -> Step:
        compiler, key, output = self._compiler(recipe), slug(target.id), target.outputs[0]
        own_flags = [*_without(recipe.flags, ("-x", "-D", "-I")), *recipe.link_flags]
        flags = list(own_flags)
        named = {self.workspace.local(word) for word in (*flags, *ready_made)}
        files = [*(step.outputs[0] for step in objects), *ready_made]
        files += [each for each in self._objects_needed(target) if each not in named]
        for need in reversed(with_needs(target.needs)):
            if need.recipe.kind == "shared" and not need.recipe.command and need.outputs[0] not in named:
                folder, name = os.path.split(need.outputs[0])
                flags += [f"-L{folder or '.'}", f"-l:{name}"]
        if recipe.mpi:
            flags = [*mpi.folder_flags(self.tools.mpi_flags), *flags, *mpi.link_flags(self.tools.mpi_flags)]
        if recipe.kind == "shared":
            flags += ["-shared", "-Xlinker", f"-soname={os.path.basename(output)}"]
        arguments = list(flags)
        after = [*objects, *self._last_steps(target.needs)]
        if self._calls_runtime(recipe):
            flags += self.runtime.link_flags(target, compiler.family, own_flags)
            if self.simulator and recipe.host_only and not runtime.is_simulator_part(target):
                after += self._last_steps([self.simulator])
        words = [*files, *flags] if compiler.family == "host" else self._tamed(key, [*files, *flags])
        partial, trace = f"{STEPS_DIR}/{key}.out", f"{STEPS_DIR}/{key}.trace"
        link = shlex.join([*compiler.command, *words, "-Xlinker", "--trace", "-o", partial])
        return Step(
            key=key,
            title=f"{runtime.title_of(target)} (link)",
            command=f"{link} >{trace} && {shlex.join(['mv', '--', partial, output])}",
            identity=compiler.identity,
            inputs=files,
            outputs=[output],
            after=after,
            kind="link",
            arguments=[*compiler.flags, *arguments],
            programs=compiler.programs,
            trace=trace,
        )

    def _objects_needed(self, target: Target) -> list[str]:
        """Through other objects too, but not those that are already inside a library or a program."""
        objects = [need for need in target.needs if need.recipe.kind == "object" and not need.recipe.command]
        return list(dict.fromkeys(path for need in objects for path in (need.outputs[0], *self._objects_needed(need))))
