"""Programs made with the real GoogleTest, Catch2 and doctest, each built once for all the tests."""

import functools
import os
from pathlib import Path

from compiling import build_helper
from harness import DATA, need

GTESTS = ["gtest", "gtest-current"]
CATCH2S = ["catch2-2", "catch2-3"]
DOCTESTS = ["doctest", "doctest-current"]

_PREFIX_VARIABLES = {
    "gtest-current": "GTEST_CURRENT_PREFIX",
    "catch2-3": "CATCH2_V3_PREFIX",
    "doctest-current": "DOCTEST_CURRENT_PREFIX",
}
_GTEST = ("gtest/gtest.h", "gtest_cases.cpp", [], ["-lgtest", "-pthread"])
_DOCTEST = ("doctest/doctest.h", "doctest_cases.cpp", [], [])
_RECIPES = {
    "doctest": _DOCTEST,
    "doctest-current": _DOCTEST,
    "gtest": _GTEST,
    "gtest-current": _GTEST,
    "catch2-2": ("catch2/catch.hpp", "catch2_cases.cpp", ["-DVERSION=2"], []),
    "catch2-3": ("catch2/catch_test_macros.hpp", "catch2_cases.cpp", ["-DVERSION=3"], ["-lCatch2"]),
}


@functools.cache
def built(kind, folder):
    return build_with(kind, _RECIPES[kind][1], folder / kind)


def build_with(kind, source, output, more_flags=(), more_libraries=()):
    header, _, defines, libraries = _RECIPES[kind]
    variable = _PREFIX_VARIABLES.get(kind)
    prefix = Path(os.environ.get(variable, "/usr") if variable else "/usr")
    is_there = (prefix / "include" / header).exists() and (not kind.endswith("-current") or variable in os.environ)
    need(f"{kind}, under {variable or prefix}", is_there)
    places = [f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-Wl,--allow-shlib-undefined"]
    flags = ["-std=c++17", f"-I{prefix}/include", *defines, *more_flags]
    build_helper("c++", [DATA / "frameworks" / source], output, flags, [*places, *libraries, *more_libraries])
    return str(output)


def framework_of(program):
    return Path(program).name.partition("-")[0]
