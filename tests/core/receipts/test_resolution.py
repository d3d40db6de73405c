"""Edge statuses, trust and root causes."""

import json

import pytest

from missiondeck.receipts.folder import scan
from missiondeck.receipts.index import ReceiptIndex
from missiondeck.receipts.queries.filters import ReceiptFilter
from missiondeck.receipts.queries.lineage import (
    find_first_broken_link,
    iter_ancestors,
    iter_descendants,
)
from tests.support.receipts import (
    GOAL_HASH,
    OTHER_GOAL_HASH,
    PAYLOAD_SCHEMA,
    build_chain,
    build_index,
    build_parent_ref,
    build_receipt,
    build_status,
    compute_digest,
    encode_json,
    encode_jsonl,
    write_receipts,
)

PARENT = build_receipt("p")
WRONG_DIGEST = compute_digest(b"something else")


def get_trust_by_id(index):
    return {receipt.id: receipt.trust for receipt in index.list_receipts()}


def list_causes(index, goal=None):
    return [
        (problem.kind, problem.subject, problem.affected_count) for problem in index.problems(goal)
    ]


@pytest.mark.parametrize(
    ("parents", "changes", "expected", "check"),
    [
        ([], {}, "missing", "exists"),
        ([PARENT, build_receipt("p", producer="other")], {}, "ambiguous", "exists"),
        ([build_receipt("p", extra=1)], {"expected_schema": "x"}, "invalid_parent", "exists"),
        ([PARENT], {"expected_schema": "x", "expected_producer": "x"}, "schema_mismatch", "schema"),
        (
            [build_receipt("p", goal=None)],
            {"expected_producer": "x"},
            "producer_mismatch",
            "producer",
        ),
        ([build_receipt("p", goal=None)], {}, "goal_mismatch", "goal"),
        ([PARENT], {"digest": WRONG_DIGEST}, "digest_mismatch", "digest"),
        ([PARENT], {"digest": compute_digest(encode_json(PARENT) + b"\n")}, "resolved", None),
        ([PARENT], {"digest": None}, "resolved", None),
    ],
)
def test_edge_status_is_that_of_the_first_failed_check(parents, changes, expected, check):
    index = build_index(*parents, build_receipt("c", build_parent_ref(PARENT, **changes)))
    (edge,) = index.explain_edges(index.get_receipt("c"))
    assert (edge.status, edge.failed_check and edge.failed_check.name) == (expected, check)
    assert index.get_receipt("c").trust == ("untrusted" if check else "trusted")


def test_failed_check_has_expected_and_actual_values():
    index = build_index(PARENT, build_receipt("c", build_parent_ref(PARENT, digest=WRONG_DIGEST)))
    check = index.explain_edges(index.get_receipt("c"))[0].failed_check
    assert (check.expected, check.actual) == (WRONG_DIGEST, compute_digest(encode_json(PARENT)))


def test_reformatted_copies_merge_and_either_digest_matches(tmp_path):
    pretty = json.dumps(PARENT, indent=2, sort_keys=True).encode()
    (tmp_path / "pretty.json").write_bytes(pretty)
    children = (
        build_receipt("c", PARENT),
        build_receipt("d", build_parent_ref(PARENT, digest=compute_digest(pretty))),
    )
    write_receipts(tmp_path / "log.jsonl", PARENT, *children)
    assert get_trust_by_id(scan(tmp_path)) == dict.fromkeys("pcd", "trusted")


@pytest.mark.parametrize("other", [1.0, True, "1"])
def test_copies_with_different_value_types_are_ambiguous(other):
    index = build_index(
        *(build_receipt("p", payload={"schema": PAYLOAD_SCHEMA, "n": n}) for n in (1, other))
    )
    assert list_causes(index) == [("ambiguous", "p", 1)]


def test_ambiguous_receipt_uses_its_first_valid_copy():
    index = build_index(
        build_receipt("p", extra=1), build_receipt("p", goal=OTHER_GOAL_HASH), build_receipt("p")
    )
    assert (index.get_receipt("p").trust, index.get_receipt("p").primary_copy.line) == (
        "untrusted",
        2,
    )
    assert (
        list_causes(index, GOAL_HASH)
        == list_causes(index, OTHER_GOAL_HASH)
        == [("ambiguous", "p", 1)]
    )


def test_cycle_affects_descendants_but_not_ancestors():
    index = build_index(
        build_receipt("root"),
        build_receipt("a", "root", "b"),
        build_receipt("b", "a"),
        build_receipt("below", "b"),
    )
    assert get_trust_by_id(index) == {"root": "trusted"} | dict.fromkeys(
        ("a", "b", "below"), "untrusted"
    )
    assert index.get_receipt("a").edge_statuses == ("resolved", "resolved")
    assert list_causes(index) == [("cycle", "a", 3)]


def test_deep_chain_in_reverse_order_has_one_root_cause():
    chain = build_chain(5000)
    chain[0]["payload"]["note"] = "edited"
    index = build_index(*reversed(chain))
    assert list_causes(index) == [("digest_mismatch", "r0", 4999)]
    assert [finding.rule for finding in index.list_findings()] == ["receipt-edge-digest-mismatch"]
    link = find_first_broken_link(index, index.get_receipt("r4999"))
    assert (link.edge.child_key, link.edge.parent_id) == ("r1", "r0")
    assert link.reason == "r1 → r0: digest mismatch"
    assert len(list(iter_ancestors(index, index.get_receipt("r4999")))) == 4999
    assert [receipt.id for receipt in iter_descendants(index, index.get_receipt("r4997"))] == [
        "r4998",
        "r4999",
    ]


def test_children_of_one_parent_share_a_problem():
    index = build_index(
        build_receipt("p", extra=1), *(build_receipt(name, "p", "lost") for name in "abc")
    )
    assert sorted(list_causes(index)) == [("invalid", "p", 4), ("missing", "lost", 3)]
    assert list_causes(index, OTHER_GOAL_HASH) == []


@pytest.mark.parametrize("state", ["failed", "needs_human"])
def test_only_a_trusted_child_answers_a_status(state):
    request = build_receipt("ask", payload=build_status(state))
    later = build_receipt("later", payload=build_status("done"), emitted_at="2027-01-01T00:00:00Z")
    assert list_causes(build_index(request, later), GOAL_HASH) == [(state, "ask", 1)]
    assert (state, "ask", 1) in list_causes(
        build_index(request, build_receipt("reply", request, "lost"))
    )
    assert list_causes(build_index(request, build_receipt("reply", request))) == []


def test_only_the_last_bare_status_of_a_source_is_a_problem():
    index = ReceiptIndex()
    index.set_jsonl_source(
        "turns", encode_jsonl([build_status("failed"), build_status("needs_human")])
    )
    assert [(problem.kind, problem.reason) for problem in index.problems()] == [
        ("needs_human", "Renew the token")
    ]
    index.set_jsonl_source(
        "turns", encode_jsonl([build_status("needs_human"), build_status("done")])
    )
    assert (index.problems(), len(index)) == ([], 0)


def test_handoffs_count_total_and_broken_edges():
    tests = (
        build_receipt("t", PARENT, producer="tester"),
        build_receipt("u", "lost", producer="tester"),
    )
    assert build_index(PARENT, *tests).list_handoffs() == [
        ("builder", "tester", PAYLOAD_SCHEMA, 2, 1)
    ]


def test_filter_groups_by_goal_in_emission_order():
    early = build_receipt("early", emitted_at="2026-09-07T11:00:00+05:00")
    index = build_index(build_receipt("x", "lost", goal=OTHER_GOAL_HASH), PARENT, early)

    def list_ids(**filters):
        return [
            [receipt.id for receipt in group.receipts]
            for group in ReceiptFilter(**filters).group_by_goal(index)
        ]

    assert list_ids() == [["early", "p"], ["x"]]
    assert list_ids(trust="untrusted") == list_ids(goal=OTHER_GOAL_HASH) == [["x"]]
    assert list_ids(producer="nobody") == list_ids(schema="other") == []
