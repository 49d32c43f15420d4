"""Small runs of each kind on simulated data, as a version saved them, and what they answered then.

After a change of format, add a folder for it with `python -m formats.saved` from `tests`. Never redo an old one.
"""

import json
import os
from pathlib import Path

import gymnasium
import polars as pl
from builders import DOSING, MAILING, dosing, mailing
from studies import epidemics

import evopolicy
from evopolicy.runs.folder import FORMAT
from evopolicy.studies import covid, landuse

HERE = Path(__file__).parent


def save_runs():
    mailing(200).write_csv("mailing.csv", float_precision=3)
    small = {"population": 4, "generations": 2}
    evopolicy.fit("mailing.csv", out="dense", predictor="lightgbm", conditions=2, **MAILING, **small)
    evopolicy.fit(
        dosing(200), out="graph", genome="graph", predictor="neural", require="dose <= 13", **DOSING, **small
    )
    evopolicy.fit(dosing(200), out="rules", genome="rules", predictor="linear", **DOSING, **small)
    evopolicy.update("rules", dosing(200, seed=1), out="update")
    evopolicy.evolve("dpnv", "evolve", steps=50, generations=3)
    evopolicy.learn("sine", "learn", episodes=4, generations=2)
    learner = evopolicy.Learner(gymnasium.spaces.Box(-1, 1, (1,)), gymnasium.spaces.Discrete(2), episodes=9)
    learner.tell([[0.0], [0.5]], [1], [1.0], terminated=True)
    learner.save("learner")
    search = evopolicy.Evolution(1, 1, population=4)
    search.tell(range(len(search.ask())))
    search.save("evolution")
    oxford = epidemics.oxford()
    few = oxford.filter(oxford["CountryName"].is_in(oxford["CountryName"].unique().sort()[:3].implode()))
    covid.fit(few, populations=epidemics.populations(), until=epidemics.UNTIL, out="covid", **small)
    landuse.fit(landuse.simulate(cells=20), out="landuse", sample=1000, **small)


def answers_of(folder):
    """What using the run gives, as plain values."""
    if folder.name == "learner":
        return [episode.reward for episode in evopolicy.Learner.open(folder).progress.log]
    if folder.name == "evolution":
        return [float(evopolicy.Evolution.open(folder).result().policy().act([1.0])[0])]
    run = evopolicy.load(folder)
    if run.summary["kind"] == "task":
        policy, seen = run.policy(), run.policies.coding.observations.example()
        return [float(policy.act(seen + step / 10)[0]) for step in range(3)]
    if run.summary["kind"] == "table":
        rows = pl.DataFrame(
            {"x": [-1.0, 1.0], "town": ["Ayr", None], "severity": [0.0, 1.0], "marker": [1.0, None]}
        )
        answers = run.prescribe(rows, policy=run.summary["policies"][-1]["id"], outcomes=True).drop(
            rows.columns
        )
        return [cell for row in answers.rows() for cell in row]
    return [float(layer.sum()) for layer in run.study.front.values()]


if __name__ == "__main__":
    (home := HERE / str(FORMAT)).mkdir()
    os.chdir(home)
    save_runs()
    answers = {folder.name: answers_of(folder) for folder in sorted(home.iterdir()) if folder.is_dir()}
    (home / "answers.json").write_text(json.dumps(answers, indent=1) + "\n")
    # A report is large and is made from the rest. Two checkpoints stand for all.
    for path in home.glob("*/*"):
        if path.name in ("report.html", ".lock") or (
            path.suffix == ".zip" and path.parent.name not in ("dense", "evolve")
        ):
            path.unlink()
