from datetime import date

import numpy as np
import polars as pl
import pytest
from studies import epidemics

from evopolicy.errors import InputError
from evopolicy.studies.covid.history import NAMES
from evopolicy.studies.covid.oxford import read_history, read_populations


def table(cases, **columns):
    rows = {"CountryName": "Land 1", "Date": range(20200301, 20200301 + len(cases)), "ConfirmedCases": cases}
    return pl.DataFrame(rows | {"ConfirmedDeaths": 0} | dict.fromkeys(NAMES, 1) | columns)


def test_revisions_gaps_and_late_starts():
    rows = table(
        [None, 100, 110, None, 130, 90, 95, None], **{NAMES[0]: [None, 2, None, None, 0, 3, None, None]}
    )
    history = read_history(rows.reverse(), epidemics.populations())
    assert history.daily("cases")[:, 0].tolist() == [0, 0, 10, 10, 10, 0, 5, 0]
    assert history.levels[:, 0, 0].tolist() == [0, 2, 2, 2, 0, 3, 3, 3]
    # The 130 is not known yet on the fifth morning, so it cannot fill the gap before it.
    assert history.before(4).daily("cases")[:, 0].tolist() == [0, 0, 10, 0]
    assert history.recent("cases", 1)[0, 0] == 5


def test_a_spreadsheet_s_copy_reads_like_the_original(tmp_path, oxford):
    some = oxford.filter(pl.col("Date") < date(2020, 1, 20))
    text = some.rename(str.upper).write_csv(
        separator=";", decimal_comma=True, date_format="%d/%m/%Y", line_terminator="\r\n"
    )
    (tmp_path / "copy.csv").write_bytes(text.encode("utf-8-sig"))
    copy, original = (
        read_history(own, epidemics.populations()) for own in (tmp_path / "copy.csv", pl.concat([some, some]))
    )
    assert (copy.places, copy.first) == (original.places, original.first)
    assert np.array_equal(copy.totals, original.totals) and np.array_equal(copy.levels, original.levels)


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        (table([1, 2]).drop(NAMES[3]), "no column 'C4_Restrictions on gatherings'"),
        (table([1, 2], **{NAMES[0]: 4}), "level 4 for Land 1 on 2020-03-01"),
        (table(["1", "many"]), "'many' in column 'ConfirmedCases'"),
        (table([1, 2], Date=20200301), "disagree for Land 1, 2020-03-01"),
        (table([1, 2], Date=[20200301, 20201345]), "20201345"),
        (table([1, 2], Date=[20200301, 29200301]), "the limit is"),
        (table([1, 2], CountryName="Atlantis"), "No place .* has a population"),
    ],
)
def test_bad_tables_are_refused(rows, words):
    with pytest.raises(InputError, match=words):
        read_history(rows, epidemics.populations())


@pytest.mark.parametrize(
    ("name", "place", "day", "levels", "cases"),
    [
        ("legacy_2020_sample", "Belgium", date(2020, 1, 1), [0] * 12, None),
        (
            "legacy_2023_withnotes_sample",
            "China / Anhui",
            date(2023, 1, 1),
            [2, 1, 0, 0, 0, 0, 0, 3, 2, 3, 0, 2],
            1745,
        ),
        (
            "final_compact_national_one_day",
            "Aruba",
            date(2022, 12, 31),
            [0, 1, 1, 2, 0, 0, 0, 0, 2, 1, 1, 2],
            43752,
        ),
        (
            "final_fullwithnotes_GBR_sample",
            "United Kingdom",
            date(2021, 12, 1),
            [1, 1, 1, 3, 1, 0, 0, 3, 2, 2, 1, 3],
            10276007,
        ),
    ],
)
def test_every_published_layout(shared_data, name, place, day, levels, cases):
    regions = pl.DataFrame(
        {"CountryName": ["China", "United Kingdom"], "RegionName": ["Anhui", "Wales"], "Population": 3e6}
    )
    history = read_history(
        shared_data / f"covid/layouts/{name}.csv", [shared_data / "covid/populations.csv", regions]
    )
    at = history.day_of(day), history.find(place)
    assert history.levels[at[0], :, at[1]].tolist() == levels
    assert cases is None or history.totals[0][at] == cases
    assert (("United Kingdom", "Wales") in history.places) == ("GBR" in name)


def test_the_contests_tables_of_regions_are_read(tmp_path):
    files = {
        "uk": "GeoID,Population\nUnited Kingdom / Wales,3000\nUnited Kingdom / Northern Ireland,2000\n",
        "older": "CountryName,Population\nUnited Kingdom / Scotland,5000\nGeorgia,3700\n",
        "brazil": "GeoID,Population\nBrazil / Sao Paulo,46000\n",
        "us": "SUMLEV,REGION,DIVISION,STATE,NAME,CENSUS2010POP,POPESTIMATE2018,POPESTIMATE2019,NPOPCHG_2019\n"
        "040,3,5,11,District of Columbia,600,690,700,10\n040,3,5,13,Georgia,9000,9900,10000,100\n"
        "040,X,X,72,Puerto Rico,3700,3200,3100,-100\n",
    }
    for name, text in files.items():
        (tmp_path / f"{name}.csv").write_text(text)
    assert read_populations([tmp_path / f"{name}.csv" for name in files]) == {
        ("united kingdom", "wales"): 3000,
        ("united kingdom", "northern ireland"): 2000,
        ("united kingdom", "scotland"): 5000,
        ("georgia", ""): 3700,
        ("brazil", "sao paulo"): 46000,
        ("united states", "washington dc"): 700,
        ("united states", "georgia"): 10000,
        ("united states", "puerto rico"): 3100,
    }
