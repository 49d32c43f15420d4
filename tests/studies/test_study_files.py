"""The studies' files after a spreadsheet or R has saved them."""

import polars as pl
import pytest
from studies import epidemics

from evopolicy import InputError
from evopolicy.studies.covid.oxford import read_costs, read_plan, read_populations
from evopolicy.studies.landuse.cells import CONTEXT, USES, numbers_of

PLACE = ("Côte d'Ivoire", "")


def with_cells(cell, rows=1, **columns):
    return pl.DataFrame({"CountryName": [PLACE[0]] * rows} | dict.fromkeys(epidemics.NAMES, cell) | columns)


def test_a_place_is_one_however_it_is_spelt():
    names = [PLACE[0], PLACE[0], "CÔTE D\u2019IVOIRE", "Côte\u00a0d'Ivoire."]
    days = [f"2020030{day}" for day in range(1, 5)]
    plan = read_plan(with_cells("1", CountryName=names, RegionName=["NA", None, "", "NA"], Date=days))
    assert (plan.places, len(plan.rows)) == ([PLACE], 4)


@pytest.mark.parametrize("people", ["850.125", "850,125", "850 125", "850125.0"])
def test_a_population_has_no_decimals(people):
    table = pl.DataFrame({"Country Name": ["Isle"], "population": [people]})
    assert read_populations(table) == {("isle", ""): 850_125}


def test_costs_take_their_decimal_mark_from_one_another():
    assert read_costs(with_cells("1,250", **{epidemics.NAMES[0]: "0,5"}), [PLACE])[:2, 0].tolist() == [
        0.5,
        1.25,
    ]
    with pytest.raises(InputError, match="decimals or thousands"):
        read_costs(with_cells("1,250"), [PLACE])


def test_land_with_decimal_commas():
    cells = dict.fromkeys(USES, "0,1") | {
        "Cell Area": "54.321",
        "lat": "14,875",
        "lon": "-3,125",
        "time": "2.006",
    }
    assert numbers_of(pl.DataFrame([cells]), CONTEXT, "It")[-4:, 0].tolist() == [54_321, 14.875, -3.125, 2006]
