"""One source's directives as one spec."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

from hitrun.migrate.builds import Build, Source
from hitrun.migrate.directives import Directive, Notes
from hitrun.migrate.scanner import SourceScanner
from hitrun.migrate.writing import by_platform, literal, words
from hitrun.platforms.catalogue import PLATFORMS

# By platform: what a test runs, and why it does not.
Variants = tuple[dict[str, Any], dict[str, str]]


class Converter:
    def __init__(self, builds: list[Build], scanner: SourceScanner, notes: Notes) -> None:
        self._scanner = scanner
        self._notes = notes
        self._by_path: dict[str, list[Build]] = {}  # By output, and by LABEL/DIR/name.
        for build in builds:
            for path in {build.output, f"{build.source.label}/{build.name}"}:
                self._by_path.setdefault(path, []).append(build)
        self.counts: Counter[str] = Counter()

    def spec(self, source: Source) -> dict[str, Any]:
        names = dict.fromkeys(build.name for build in source.builds)
        targets = {name: self._target([build for build in source.builds if build.name == name]) for name in names}
        tests = self._tests(source)
        shared = self._shared_keys(source, len(tests)) if tests else {}
        if len(tests) == 1:
            tests, shared = [tests[0] | shared], {}
        return {"build": targets, "defaults": shared, "tests": tests}

    def _named(self, source: Source, name: str) -> list[Build]:
        return self._by_path.get(f"{source.label}/{name}", [])

    def _target(self, builds: list[Build]) -> dict[str, Any]:
        variants = {}
        for build in builds:
            source, needs = build.source, []
            for name in build.directive.sections.get("DEPENDS", ()):
                needs += self._named(source, name)
                if not self._named(source, name):
                    self._notes.lost.append(f"{build.directive.place}: DEPENDS {name} names no target in this folder")
            for path in build.named:
                writers = (other for other in self._by_path.get(path, ()) if other.output == path != build.output)
                needs += (other for other in writers if other not in builds)
            for platform in build.platforms:
                variants[platform] = build.keys | {"needs": _references(needs, source, platform)}
        if variants:
            return by_platform({platform: variants[platform] for platform in PLATFORMS if platform in variants})
        reason = (
            _reasons(builds[0].directive.why_not_on(platform) for platform in PLATFORMS)
            or "another spec builds this file"
        )
        return {key: value for key, value in builds[0].keys.items() if value} | {"skip": literal(reason)}

    def _tests(self, source: Source) -> list[dict[str, Any]]:
        by_name: dict[str, Variants] = {}
        directives = [each for each in source.directives if each.key.startswith("TEST")]
        names = {}
        # Those that run somewhere keep their names if two share one.
        for directive in sorted(directives, key=lambda each: not each.platforms):
            program, *arguments = directive.words
            title = arguments.pop(0) if directive.key == "TEST_NAMED" else program + "".join(arguments)
            runs, skips = self._variants(source, directive, program, arguments)
            name = f"{source.label}/{title}.tst"
            if name in by_name and _clashes(by_name[name], (runs, skips)):
                self._notes.review.append(f"{directive.place}: the name {name} is taken, so its line number is added")
                name += f" (line {directive.line})"
            known_runs, known_skips = by_name.setdefault(name, (runs, skips))
            for platform in runs.keys() - skips.keys():
                known_runs[platform] = runs[platform]
                known_skips.pop(platform, None)
            names[directive] = name
        return [self._test(name, *by_name[name]) for name in dict.fromkeys(map(names.__getitem__, directives))]

    def _variants(self, source: Source, directive: Directive, program: str, arguments: list[str]) -> Variants:
        builds, path = self._named(source, program), f"{source.label}/{program}"
        if not builds and directive.platforms:
            self._notes.review.append(
                f"{directive.place}: nothing builds {program}, so the test is an error, as it was in HIT"
            )
        runs, skips = {}, {}
        for platform in PLATFORMS:
            there = sorted(
                (build for build in builds if platform in build.platforms), key=lambda build: build.output != path
            )
            if build := next(iter(there or builds), None):
                runs[platform] = words([build.seen_from(source), *arguments])
            else:
                runs[platform] = [f"{{{{ build_dir }}}}/{literal(path)}", *map(literal, arguments)]
            reason = directive.why_not_on(platform)
            if not reason and builds and not there:
                reason = builds[0].directive.why_not_on(platform)
            if reason:
                skips[platform] = literal(reason)
        return runs, skips

    def _test(self, name: str, runs: dict[str, Any], skips: dict[str, str]) -> dict[str, Any]:
        active = {platform: {"run": run} for platform, run in runs.items() if platform not in skips}
        self.counts.update(["tests", *active])
        test = {"name": literal(name), "run": by_platform(active)["run"] if active else runs["amd"]}
        if skips:
            test["skip"] = skips if active else _reasons(skips.values())
        return test

    def _shared_keys(self, source: Source, count: int) -> dict[str, Any]:
        tests = [each for each in source.directives if each.key.startswith("TEST")]
        programs = {build for each in tests for build in self._named(source, each.words[0])}
        parts = {
            build
            for each in source.directives
            for name in each.sections.get("DEPENDS", ())
            for build in self._named(source, name)
        }
        arguments = [word for each in tests for word in each.words[2 if each.key == "TEST_NAMED" else 1 :]]
        # What a source builds and does not run is there for its tests to load or start.
        own = [each for build in source.builds if build not in parts for each in self._by_path[build.output]]
        needs = [build for build in (*own, *self._scanner.undeclared_needs(source, arguments)) if build not in programs]
        started = [build.source for build in (*programs, *needs) if "." not in build.output.rpartition("/")[2]]
        several = any(map(self._scanner.may_use_several_devices, {source, *started})) or any(
            re.fullmatch("--gpu|-g", each) for each in arguments
        )
        self._notes.review += self._scanner.to_review(source, several_devices=several)
        shared = by_platform({platform: {"needs": _references(needs, source, platform)} for platform in PLATFORMS})
        if several:
            shared["gpus"] = "all"
        if count > 1:
            shared["lock"] = literal(f"{source.label}/{source.stem}")
        return shared


def _active_platforms(variants: Variants) -> set[str]:
    runs, skips = variants
    return runs.keys() - skips.keys()


def _clashes(known: Variants, new: Variants) -> bool:
    """Two tests of one name become one only if the new one runs somewhere, and never where the other does."""
    active = _active_platforms(new)
    return not active or not active.isdisjoint(_active_platforms(known))


def _references(builds: Iterable[Build], source: Source, platform: str) -> list[str]:
    return list(dict.fromkeys(literal(build.seen_from(source)) for build in builds if platform in build.platforms))


def _reasons(reasons: Iterable[str]) -> str:
    return "; ".join(dict.fromkeys(filter(None, reasons)))
