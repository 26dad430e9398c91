"""The translation of CMake's regular expressions, against CMake's own engine. CTEST_SEEDS=100 tries so many."""

import os
import random
import re

import pytest

from ctest_folders import each_ctest, quoted, use_ctest
from hitrun.frameworks.ctest.regex import translate
from hitrun.process.patterns import without_leading_anything

PIECES = [
    *"aaabbc..**++??||(())[[]]^^$$--\\\\{}2d\n é",
    ".*",
    "[a-c]",
    "[^a]",
    "(a|b)",
    "[]a]",
    "[a-]",
    "[a-b-d]",
    "{2}",
    "()",
]
LETTERS = [*"aaabbbcd2\n-]\\^$.{}é "]


def is_found(pattern, text):
    if (python := translate(pattern, 9)) is None:
        return None
    return bool(re.search(without_leading_anything(python).encode("latin-1"), text.encode(), re.DOTALL))


def cmake_finds(project, pattern, texts):
    """For each text. None if the pattern does not compile."""
    lines = ["cmake_minimum_required(VERSION 3.16)", f"set(pattern {quoted(pattern)})"]
    for text in texts:
        lines += [f"set(text {quoted(text)})", 'if(text MATCHES "${pattern}")', "message(1)", "else()", "message(0)"]
        lines.append("endif()")
    done = project.tool("cmake", "-P", project.write("s.cmake", "\n".join(lines).encode()), errors="replace")
    if "cannot compile" in " ".join(done.stderr.split()):
        return [None] * len(texts)
    return [word == "1" for word in done.stderr.split()]


@each_ctest
@pytest.mark.parametrize("seed", range(int(os.environ.get("CTEST_SEEDS", "1"))))
def test_a_pattern_finds_what_cmake_finds(project, version, seed):
    use_ctest(project, version)
    chance = random.Random(f"{version} {seed}")

    def text_of(parts, least):
        return "".join(chance.choices(parts, k=chance.randint(least, 6)))

    answers = set()
    for pattern in (text_of(PIECES, 1) for _ in range(120)):
        texts = [pattern, *(text_of(LETTERS, 0) for _ in range(30))]
        expected = cmake_finds(project, pattern, texts)
        assert [is_found(pattern, text) for text in texts] == expected, (pattern, texts)
        answers.update(expected)
    assert answers == {True, False, None}


@pytest.mark.parametrize(
    ("pattern", "text", "expected"),
    [
        ("a.b", "a\nb", True),
        ("^b", "a\nb", False),
        ("a$", "a\n", False),
        ("a{2}", "aa", False),
        ("\\d", "d", True),
        ("^.$", "é", False),
        ("a*?", "a", None),
        ("(a)" * 10, "a" * 10, None),
    ],
)
def test_where_the_dialect_differs_from_python(pattern, text, expected):
    assert is_found(pattern, text) is expected
