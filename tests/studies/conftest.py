import pytest
from studies import epidemics

from evopolicy.studies import covid, landuse


@pytest.fixture(scope="session")
def oxford():
    return epidemics.oxford()


@pytest.fixture(scope="session")
def covid_folder(tmp_path_factory, oxford):
    folder = tmp_path_factory.mktemp("covid") / "run"
    days = oxford.filter(oxford["Date"].dt.month() == 6)
    expert = days.with_columns(**dict.fromkeys(epidemics.NAMES, 1), PrescriptionIndex=7)
    covid.fit(
        oxford,
        populations=epidemics.populations(),
        until=epidemics.UNTIL,
        expert=expert,
        out=folder,
        population=64,
        generations=12,
    )
    return folder


@pytest.fixture(scope="session")
def land_rows():
    return landuse.simulate(cells=400)


@pytest.fixture(scope="session")
def land_folder(tmp_path_factory, land_rows):
    folder = tmp_path_factory.mktemp("land") / "run"
    landuse.fit(land_rows.filter(land_rows["time"] > 1960), out=folder, sample=4000, generations=8)
    return folder
