import csv
import io
import json
import socket
from functools import cache

import numpy as np
import polars as pl
import pytest
from exported import AWKWARD, a_network, awkward_run, awkward_table, clinic, contexts, differences, fitted
from fastapi.testclient import TestClient

import evopolicy
from evopolicy.web.server import MOST_BYTES, listen
from evopolicy.web.table_api import MOST_ROWS, table_app

USUAL = {
    "age": 50,
    "income": 2e4,
    "ward": "North",
    "insured": True,
    "score": 0,
    "seen": "2022-06-01",
    "area": 12,
}


def client_of(run, **options):
    return TestClient(table_app(run, **options), base_url="http://127.0.0.1:8000")


@cache
def client(problem):
    return client_of(fitted(problem))


def what_if(problem, context=(), **actions):
    question = {"context": USUAL | dict(context), "policy": a_network(fitted(problem)), "actions": actions}
    return client(problem).post("/api/what-if", json=question)


def as_json(table):
    return json.loads(json.dumps(table.to_dicts(), default=str))


@pytest.mark.parametrize("problem", ["required", "mixture", "paper"])
def test_a_what_if_gives_what_prescribe_gives(problem):
    run, table = fitted(problem), contexts(25, np.random.default_rng(1), strange=True).drop_nulls("area")
    expected = run.prescribe(table, policy=a_network(run), outcomes=True)
    for context, row in zip(as_json(table), expected.to_dicts(), strict=True):
        answer = what_if(problem, context).json()
        assert answer["status"] == row["prescribed_status"]
        if answer["status"] == "infeasible":
            assert answer["policy"] is None and answer["yours"]["broken"]
            continue
        assert answer["yours"] == answer["policy"] and not answer["policy"]["broken"]
        assert answer["status"] != "policy" or not answer["policy"]["untried"]
        for name, action in answer["policy"]["actions"].items():
            assert action == pytest.approx(row[f"prescribed_{name}"], abs=1e-5)
        for name, estimate in answer["policy"]["outcomes"].items():
            ends = [row[f"expected_{name}{end}"] for end in ("", "_low", "_high")]
            assert list(estimate.values()) == pytest.approx(ends, abs=1e-4)


def test_changes_move_the_outcomes_as_in_the_simulation():
    """There, the oral route adds (area - 12) / 4, and practice gives a dose of 8 x age - 150."""
    for area in (6, 19):
        oral, patch = (what_if("mixed", {"area": area}, route=route).json() for route in (" ORAL", "Patch"))
        gain = oral["yours"]["objectives"]["health"] - patch["yours"]["objectives"]["health"]
        assert gain == pytest.approx((area - 12) / 4, abs=0.6)
        assert oral["policy"] == patch["policy"]
        assert oral["practice"]["actions"]["dose"] == pytest.approx(250, abs=40)
    assert what_if("mixed", dose=123.5).json()["yours"]["objectives"]["dose"] == 123.5


def test_cautions():
    answer = what_if("required", {"age": 30, "insured": False}, dose=590, route="Drip").json()
    assert answer["tried"]["dose"]["high"] < 590 and "dose is outside" in answer["yours"]["untried"][0]
    assert answer["yours"]["broken"] == list(fitted("required").policies.harness.requirements.conditions[:2])
    answer = what_if("mixed", {"ward": "Atlantis", "age": None}).json()
    assert answer["status"] == "fallback"
    assert answer["unfamiliar"] == ["age is missing, which it never was.", "ward is unlike any value seen."]
    assert what_if("mixture", wheat=1, maize=1, beans=1).json()["yours"]["broken"] == [
        "wheat + maize + beans = 12"
    ]


def test_batch_prescribe():
    run, table = fitted("required"), contexts(300, np.random.default_rng(2), strange=True)
    rows = as_json(table)
    rows[0]["age"] = f" {rows[0]['age']} "
    answer = client("required").post("/api/prescribe", json={"rows": rows, "policy": "all", "outcomes": True})
    actual, expected = pl.DataFrame(answer.json()["rows"]), run.prescribe(table, policy="all", outcomes=True)
    assert actual.columns == expected.columns[table.width :]
    assert differences(expected, actual).max() == 0


@pytest.mark.parametrize(
    ("context", "actions", "message"),
    [
        ({"age": "old"}, {}, "'age' holds 'old'"),
        ({"age": [1]}, {}, "valid"),
        ({"age": 10**400}, {}, "less than"),
        ({"ward": "x" * 20_000}, {}, "at most 10000"),
        ({}, {"dosis": 1}, "Did you mean 'dose'"),
        ({}, {"dose": "much"}, "takes a number"),
        ({}, {"dose": 1e300}, "too far"),
        ({}, {"visits": 1.5}, "whole numbers"),
        ({}, {"route": "Orl"}, "Did you mean 'Oral'"),
    ],
)
def test_a_bad_question_is_told_why(context, actions, message):
    response = what_if("mixed", context, **actions)
    assert response.status_code == 422 and message in response.text


def test_requests_are_bounded_and_local():
    api, headers = client("mixed"), {"Content-Type": "application/json"}
    assert "no column 'age'" in api.post("/api/what-if", json={"context": {}}).text
    assert api.post("/api/what-if", content='{"context": {"age": NaN}}', headers=headers).status_code == 422
    assert api.post("/api/prescribe", json={"rows": [{}] * (MOST_ROWS + 1)}).status_code == 422
    assert api.post("/api/prescribe", content=b" " * (MOST_BYTES + 1), headers=headers).status_code == 413
    assert (
        api.post("/api/prescribe", content=iter([b" " * MOST_BYTES] * 2), headers=headers).status_code == 413
    )
    for path, body in [("what-if", {"context": USUAL}), ("prescribe", {"rows": [USUAL]})]:
        assert "There is no policy" in api.post(f"/api/{path}", json=body | {"policy": __file__}).text
    for host, status in [
        ("localhost:8000", 200),
        ("example.invalid", 400),
        ("127.0.0.1.example.invalid", 400),
    ]:
        assert {api.get(path, headers={"Host": host}).status_code for path in ("/", "/api/problem")} == {
            status
        }


def test_the_server_listens_on_loopback_and_names_a_taken_port():
    with listen(0) as listener:
        host, port = listener.getsockname()
        assert (listener.family, host) == (socket.AF_INET, "127.0.0.1")
        assert listener.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)  # even for the earliest client
        with pytest.raises(evopolicy.InputError, match="Choose another --port"):
            evopolicy.serve(fitted("choice"), port=port)


def test_rows_of_a_table_come_with_their_recorded_actions():
    table = clinic(5, np.random.default_rng(3))
    api, row = client_of(fitted("mixed"), table=table), as_json(table)[4]
    example = api.get("/api/rows/5").json()
    assert example["actions"] == {name: row[name] for name in ("dose", "visits", "level", "route")}
    assert (example["context"]["age"], example["context"]["ward"]) == (row["age"], row["ward"])
    assert what_if("mixed", client("mixed").get("/api/rows/1").json()["context"]).status_code == 200
    assert api.get("/api/rows/6").status_code == api.get("/api/rows/0").status_code == 422


def test_a_download_holds_no_formula():
    context = awkward_table(1, seed=0).row(0, named=True) | {
        AWKWARD["group"]: "=1+1",
        AWKWARD["number"]: -1.5,
    }
    scenario = {"name": " @SUM(1)", "context": context, "actions": {AWKWARD["action"]: "=HYPERLINK(1)"}}
    response = client_of(awkward_run()).post("/api/scenarios.csv", json=[scenario])
    (line,) = csv.DictReader(io.StringIO(response.content.decode("utf-8-sig")))
    assert line["scenario"] == "' @SUM(1)" and line[f"'{AWKWARD['action']}"] == "'=HYPERLINK(1)"
    assert (line[AWKWARD["group"]], line[AWKWARD["number"]]) == ("'=1+1", "-1.5")
    assert float(line[f"expected_{AWKWARD['outcome']}_low"]) < float(line[f"expected_{AWKWARD['outcome']}"])
