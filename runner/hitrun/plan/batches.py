"""Which cases may share a process."""

from __future__ import annotations

import re
from collections.abc import Hashable

from hitrun.plan.cases import Case
from hitrun.plan.imported import Imported
from hitrun.spec.models import Body

# A framework's totals come once for a process, so a pattern that is about them needs one of its own.
_TOTALS = re.compile(r"assertions|test.cases?|tests?.(ran|from)|tests.passed|PASSED")


def _expects_a_plain_pass(body: Body) -> bool:
    """Text that must be there may be the program's first or last words, which only one case of a batch has."""
    expect = body.expect
    matchers = list(filter(None, (expect.stdout, expect.stderr, expect.output)))
    if any(_TOTALS.search(leaf.operand) for matcher in matchers for leaf in matcher.leaves()):
        return False
    needs_text = not all(matcher.found_in_text(lambda _leaf: False) for matcher in matchers)
    return not (needs_text or expect.metrics or expect.exit_code or expect.signal or body.xfail or body.probes)


def _is_plain(test: Imported) -> bool:
    texts = [pattern.text for pattern in test.patterns]
    needs_whole_output = any(text.startswith("^") or text.endswith("$") or _TOTALS.search(text) for text in texts)
    has_duties = test.is_fixture or test.has_followers or test.generated_file or test.required_files
    return not (test.will_fail or test.pass_patterns or needs_whole_output or has_duties)


def may_share(case: Case) -> bool:
    """As far as its keys say. A test of a CTest folder must also prove to be a framework's case."""
    body, inner = case.body, case.inner
    if not inner or inner.alone or body.ranks or body.stdin or not _expects_a_plain_pass(body):
        return False
    return not inner.imported or _is_plain(inner.imported)


def needs_of(case: Case) -> Hashable:
    """Equal for cases whose processes would start alike and be judged alike, given the same program."""
    body, test = case.body, case.imported
    wrap = (body.wrap.words, body.wrap.folder) if body.wrap else None
    mask = None if case.mask is None else tuple(case.mask.items())
    needs = (case.test, case.id.devices, case.demand, mask, tuple(body.env.items()), body.lock, wrap)
    if not test:
        return needs
    return *needs, test.folder, test.changes, test.groups, test.skip_code, test.fail_patterns, test.skip_patterns
