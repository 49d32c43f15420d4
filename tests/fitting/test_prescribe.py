import numpy as np
import pandas as pd
import polars as pl
import pytest
from builders import MAILING, mailing

import evopolicy
from evopolicy import InputError


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "mail"
    evopolicy.fit(mailing(), require="town = 'Ayr' OR x > -2", out=folder, **MAILING)
    return folder


def test_rows_come_back_untouched_and_in_order(run, tmp_path):
    (tmp_path / "new.csv").write_text("zip,Town,x\n00123, AYR,1.50\n007,Bude,-1\n008,Cork,1\n009,Bude,-2.5\n")
    evopolicy.prescribe(run, tmp_path / "new.csv", out=tmp_path / "out.csv")
    lines = (tmp_path / "out.csv").read_text().splitlines()
    assert lines[:3] == [
        "zip,Town,x,prescribed_mail,prescribed_status",
        "00123, AYR,1.50,Mail,policy",
        "007,Bude,-1,None,policy",
    ]
    assert lines[3].endswith(",fallback")
    assert lines[4] == "009,Bude,-2.5,,infeasible"


def test_a_pandas_frame_keeps_its_index(run):
    frame = pd.DataFrame({"x": [1.0, -1.0], "town": ["Ayr", "Ayr"]}, index=["b", "a"])
    assert evopolicy.prescribe(run, frame)["prescribed_mail"].to_dict() == {"b": "Mail", "a": "None"}


def test_all_policies_repeat_the_rows(run):
    table = mailing(40_000, seed=3).select("x", "town")
    everything = evopolicy.prescribe(run, table, policy="all")
    assert (
        everything.filter(policy="p07").drop("policy").equals(evopolicy.prescribe(run, table, policy="p07"))
    )
    assert everything["policy"].unique(maintain_order=True).to_list() == [
        each["id"] for each in evopolicy.load(run).summary["policies"]
    ]


def test_expected_outcomes_are_right_and_their_intervals_cover(run):
    rows = evopolicy.prescribe(run, mailing(20_000, seed=3), outcomes=True)
    assert rows.filter(prescribed_status="infeasible")["expected_sales"].is_null().all()
    followed = rows.filter(pl.col("mail") == pl.col("prescribed_mail"))
    assert (
        0.87
        < followed["sales"].is_between(followed["expected_sales_low"], followed["expected_sales_high"]).mean()
        < 0.93
    )
    assert np.std((followed["sales"] - followed["expected_sales"]).to_numpy()) < 0.56  # the noise is 0.5
    assert followed["expected_mails"].equals((followed["mail"] == "Mail").cast(float), check_names=False)


@pytest.mark.parametrize(
    ("table", "options", "cause"),
    [
        ({"x": [1.0]}, {}, "no column 'town'"),
        ({"x": ["high"], "town": ["Ayr"]}, {}, "'high' in data row 1"),
        ({"x": [1.0], "town": ["Ayr"], "prescribed_mail": [1]}, {}, "already has"),
        ({"x": [1.0], "town": ["Ayr"]}, {"policy": "p7"}, "Did you mean"),
        ({"x": [1.0], "town": ["Ayr"]}, {"out": "out.pdf"}, "which format"),
    ],
)
def test_bad_input_is_refused(run, table, options, cause):
    with pytest.raises(InputError, match=cause):
        evopolicy.prescribe(run, pl.DataFrame(table), **options)


def test_a_file_is_not_overwritten_unasked(run, tmp_path):
    mailing(5).write_csv(path := tmp_path / "new.csv")
    with pytest.raises(InputError, match="--overwrite"):
        evopolicy.prescribe(run, path, out=path)
    assert pl.read_csv(path).equals(mailing(5))
