"""The JSON Schema and `gangway validate` agree on what a single field may hold."""

import json
from collections.abc import Iterator
from typing import Any

import jsonschema

TERM = {"matchExpressions": [{"key": "k", "operator": "Exists"}]}


def required(selector: dict[str, Any]) -> dict[str, Any]:
    return {"nodeAffinity": {"required": selector}}


def preferred(weight: int) -> dict[str, Any]:
    return {"node_affinity": {"preferred": [{"weight": weight, "preference": TERM}]}}


# For each field: values that are right, and values that are wrong.
Cases = dict[str, tuple[list[Any], list[Any]]]
JOB: Cases = {
    "name": (["x", 7, None], ["", "x" * 201, ["x"]]),
    "priority": ([-(2**31), 2**31 - 1], [2**31, 0.5]),
    "mode": (["pipelined", None], ["fast"]),
    "fallback_after": (["1.5h", "2m 30s", "0"], ["30", 30]),
    "stages": ([], [[], [{"run": "x"}], [{"name": None, "run": "x"}], [{"name": "a", "run": None}]]),
    "x-anchors": ([{"any": "thing"}], []),
    "$schema": (["job.json"], []),
    "anchors": ([], [{}]),
}
STAGE: Cases = {
    "run": (["x", ["x", 1, True]], [[], {"x": 1}]),
    "tasks": ([1, "4", 10_000_000, None], [0, 10_000_001, 1.5, "many"]),
    "vcores": ([65_536], [0, 65_537]),
    "retries": ([0, 10_000], [-1, 10_001]),
    "resources": ([{"gpu": 0}], [{"gpu": -1}, {"gpu": 2**32}]),
    "success": ([0, [0, 255]], [[], [256], "any"]),
    "memory": (["512MiB", "1.5 GB"], [512, "512"]),
    "separator": ([",", "\t", "tab", "\\t"], ["", "::"]),
    "records": (["csv"], ["xml"]),
    "secrets": (["A_1", []], [["A=b"]]),
    "env": ([{"A": 1, "B": True}], [{"A": ["b"]}]),
    "each": ([["a", 1], {"glob": "*"}, {"lines": "f"}], [[], {}, {"glob": None}, {"glob": "*", "lines": "f"}]),
    "after": (["first", [{"stage": "first", "each": True}]], [{"each": True}]),
    "from": (["first", {"stage": "first", "as": "x"}], [[{"as": "x"}], {"stage": "first", "name": "x"}]),
    "artifacts": (
        ["file:///a", [{"uri": "file:///a"}, {"path": "file:///b"}]],
        [{"as": "a"}, {"uri": "file:///a", "path": "file:///a"}],
    ),
    "nodeSelector": ([{"zone": 1}, None], [["zone"]]),
    "tolerations": ([[{"key": "k", "effect": "NoExecute", "toleration_seconds": 5}]], [[{"key": "k", "effect": "No"}]]),
    "affinity": (
        [preferred(1), preferred(100), required({"node_selector_terms": [TERM]})],
        [preferred(0), preferred(101), required({}), required({"nodeSelectorTerms": []})],
    ),
}


def jobs() -> Iterator[tuple[dict[str, Any], bool]]:
    first = {"name": "first", "run": "x"}
    for cases in [JOB, STAGE]:
        for field, (right, wrong) in cases.items():
            for value, is_right in [(value, True) for value in right] + [(value, False) for value in wrong]:
                if cases is JOB:
                    yield {"stages": [first], field: value}, is_right
                else:
                    # The first stage's task counts towards the limit, so it is there only where it is needed.
                    earlier = [first] if field in ("from", "after") else []
                    yield {"stages": [*earlier, {"name": "second", "run": "x", field: value}]}, is_right


def test_the_schema_and_the_parser_agree(cluster):
    validator = jsonschema.Draft7Validator(json.loads(cluster.gangway("schema")))
    disagreements = []
    for job, is_right in jobs():
        (cluster.folder / "job.json").write_text(json.dumps(job))
        parsed = cluster.attempt("validate", "job.json")
        if not validator.is_valid(job) == (parsed.returncode == 0) == is_right:
            disagreements.append((job, is_right, parsed.stderr))
    assert disagreements == []
