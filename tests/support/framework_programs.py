"""Programs made with the real GoogleTest and Catch2, each built once for all the tests."""

import functools
import os
from pathlib import Path

from compiling import build_helper
from harness import DATA, need

GTESTS = ["gtest", "gtest-current"]
CATCH2S = ["catch2-2", "catch2-3"]

_PREFIX_VARIABLES = {"gtest-current": "GTEST_CURRENT_PREFIX", "catch2-3": "CATCH2_V3_PREFIX"}
_GTEST = ("gtest/gtest.h", "gtest_cases.cpp", [], ["-lgtest", "-pthread"])
_RECIPES = {
    "gtest": _GTEST,
    "gtest-current": _GTEST,
    "catch2-2": ("catch2/catch.hpp", "catch2_cases.cpp", ["-DVERSION=2"], []),
    "catch2-3": ("catch2/catch_test_macros.hpp", "catch2_cases.cpp", ["-DVERSION=3"], ["-lCatch2"]),
}


@functools.cache
def built(kind, folder):
    header, source, defines, libraries = _RECIPES[kind]
    variable = _PREFIX_VARIABLES.get(kind)
    prefix = Path(os.environ.get(variable, "/usr") if variable else "/usr")
    is_there = (prefix / "include" / header).exists() and (kind != "gtest-current" or variable in os.environ)
    need(f"{kind}, under {variable or prefix}", is_there)
    places = [f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-Wl,--allow-shlib-undefined"]
    flags = ["-std=c++17", f"-I{prefix}/include", *defines]
    build_helper("c++", [DATA / "frameworks" / source], folder / kind, flags, [*places, *libraries])
    return str(folder / kind)


def framework_of(program):
    return Path(program).name.partition("-")[0]
