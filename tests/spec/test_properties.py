"""Seeded property tests of the parsers and of the streaming search."""

import json
import re
import shlex
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hitrun.errors import SpecError
from hitrun.launch import capture as streams
from hitrun.migrate.directives import Notes, read_directives
from hitrun.migrate.writing import dump, words
from hitrun.plan import shards
from hitrun.plan.cases import Case
from hitrun.report.text import readable
from hitrun.spec import grammar
from hitrun.spec.discovery import SpecFile
from hitrun.spec.loader import Loader
from hitrun.spec.matchers import Matcher
from hitrun.spec.models import Body, Expect, MetricRule

WORD = st.text(st.sampled_from("ab01 '\"\\$;{}%#:-[],é"), max_size=8)
KEYS = sorted({*grammar.TEST.keys, *grammar.TARGET.keys, *grammar.EXPECT.keys, "amd", "nvidia", "all", "min", "not"})
LEAVES = st.sampled_from(
    [None, True, 0, -1, 2.5, "", "x", "all", "device", "{{ platform }}", "{{ [] }}", "{{ {} }}", "{{", "("]
)
TREES = st.recursive(
    LEAVES,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=3),
    max_leaves=6,
)
ITEMS = st.dictionaries(st.sampled_from(KEYS), TREES, max_size=2)


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    path = tmp_path_factory.mktemp("specs") / "a.yaml"

    def loaded(content):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return Loader("amd", "/build").load([SpecFile(str(path), str(path.parent))])

    return loaded


def loads_or_names_a_place(load, content):
    try:
        return load(content) is not None
    except SpecError as error:
        return all(re.search(r"a\.yaml:\d+:\d+: ", fault) for fault in error.faults)


@settings(max_examples=600)
@given(ITEMS, ITEMS, ITEMS)
@pytest.mark.slow
def test_any_structure_loads_or_gives_faults_with_places(load, defaults, test, target):
    document = {
        "defaults": defaults,
        "build": {"p": {"sources": "a.c", **target}},
        "tests": [{"name": "t", "run": "p", **test}],
    }
    assert loads_or_names_a_place(load, json.dumps(document))


@given(st.binary(max_size=40) | st.text(st.sampled_from("tes:- \n[]{}&*!|>'\"#?,<%"), max_size=30))
def test_any_bytes_load_or_give_faults_with_places(load, content):
    assert loads_or_names_a_place(load, content)


@given(st.lists(WORD.filter(lambda word: "{" not in word), max_size=4))
def test_a_string_splits_as_a_shell_splits_it(load, arguments):
    document = {"tests": [{"name": "t", "run": shlex.join(["p", *arguments])}]}
    assert load(json.dumps(document)).tests[0].body.run.words == ("p", *arguments)


@settings(max_examples=300)
@given(st.lists(WORD, max_size=4))
def test_words_that_migration_writes_come_back_unchanged(load, arguments):
    written = dump({"tests": [{"name": "t", "run": words(["p", *arguments])}]})
    assert load(written).tests[0].body.run.words == ("p", *arguments)


@given(
    st.sampled_from(["BUILD", "BUILD_CMD", "TEST", "RUN_NAMED", "XXTEST"]),
    st.lists(st.sampled_from(["%t", "x", "DEPENDS", "EXCLUDE_HIP_PLATFORM", "amd", ""])),
)
def test_no_directive_is_dropped_in_silence(key, rest):
    notes = Notes()
    found = read_directives("a.cpp", f"/* HIT_START\n * {key}: {' '.join(rest)}\n */", notes)
    assert len(found) + len(notes.lost) == 1


@given(st.binary(max_size=60) | st.text(st.characters(), max_size=30))
def test_any_output_can_stand_in_xml(raw):
    element = ElementTree.Element(
        "out", text=readable(raw.decode(errors="surrogateescape") if isinstance(raw, bytes) else raw)
    )
    assert ElementTree.fromstring(ElementTree.tostring(element, "unicode")).get("text") == element.get("text")


@given(st.lists(st.sampled_from(["x", "é", "\n", "v=12 ", "v=7 ", "OK", "x" * 50]), max_size=80), st.integers(1, 40))
def test_a_search_in_windows_finds_what_a_search_of_the_whole_finds(pieces, chunk):
    text, patterns = "".join(pieces), ["^OK$", r"\AOK", r"x\Z", "éOKé"]
    sought = [Matcher("matches", each) for each in patterns]
    with pytest.MonkeyPatch.context() as patch:
        for name, size in (("_WINDOW", 24), ("_LONGEST_MATCH", 12), ("_LOOK_BEHIND", 2)):
            patch.setattr(streams, name, size)
        expect = Expect(stdout=Matcher("all", tuple(sought)), metrics={"v": MetricRule(r"v=(\d+)")})
        capture = streams.Capture(Case(None, None, Body(expect=expect)), (), str)
        for start in range(0, len(data := text.encode()), chunk):
            capture(0, data[start : start + chunk])
        seen = capture.finish(0)
    assert seen.in_stdout == {each for each in sought if re.search(each.operand, text, re.MULTILINE)}
    numbers = list(map(float, re.findall(r"v=(\d+)", text)))
    readings = seen.readings["v"]
    assert (readings.last, readings.least) == ((numbers[-1], min(numbers)) if numbers else (None, float("inf")))


@given(st.dictionaries(st.text(max_size=3), st.floats(0, 100), min_size=1), st.integers(1, 9), st.randoms())
def test_shards_do_not_depend_on_the_order_of_tests(timings, count, random):
    shuffled = random.sample(list(timings), len(timings))
    shard_of = shards.assign(shuffled, count, timings)
    assert shard_of == shards.assign(list(timings), count, timings)
    assert shard_of.keys() == timings.keys()
    assert set(shard_of.values()) <= set(range(1, count + 1))
