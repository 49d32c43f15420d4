"""The results so far as tables, and the plots in docs/images: python -m benchmarks.learning.tables"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np

from benchmarks.learning.common import BENCHMARKS, results
from benchmarks.tables.common import print_table

IMAGES = Path("docs/images")
METHODS = {
    "learn": "`learn`",
    "graph": "`learn --genome graph`",
    "return": "`learn --predictor return`",
    "direct": "direct evolution",
    "ppo": "PPO",
    "dqn": "DQN",
}
COLOURS = {"learn": "#0072b2", "direct": "#009e73", "ppo": "#d55e00", "dqn": "#cc79a7"}
CONTEXTS = np.linspace(-10, 10, 101)
OPTIMUM = 3 * np.sin(CONTEXTS / 2)
plt.rcParams.update(
    {"axes.spines.top": False, "axes.spines.right": False, "font.size": 9, "savefig.dpi": 110}
)


def runs_of(name: str, method: str) -> list[dict[str, Any]]:
    """Direct evolution gets whichever number of episodes an evaluation needed the fewest steps."""
    if method != "direct":
        return results(name, method)
    tried = filter(None, (results(name, f"direct-{count}") for count in (1, 3, 10)))
    return min(tried, key=lambda runs: np.median([run["steps"] for run in runs]), default=[])


def comparison(name: str) -> Iterator[dict[str, Any]]:
    for method, title in METHODS.items():
        if not (runs := runs_of(name, method)):
            continue
        column = {
            key: np.array([run[key] for run in runs]) for key in ("episodes", "steps", "reward", "regret")
        }
        free = [
            (run["reached"] or [np.inf])[0]
            if "reached" in run
            else run["episodes"]
            if run["stopped"]
            else np.inf
            for run in runs
        ]
        digits = 2 if name == "sine" else 1
        yield {
            "method": title,
            "at goal": f"{np.sum(column['reward'] >= BENCHMARKS[name].goal)} of {len(runs)}",
            "episodes": f"{np.median(column['episodes']):,.0f}",
            "first passed at": f"{np.median(free):,.0f}".replace("inf", "never"),
            "steps": f"{np.median(column['steps']):,.0f}",
            "true reward": f"{column['reward'].mean():.{digits}f} ± {column['reward'].std(ddof=1):.{digits}f}",
            "worst": f"{column['reward'].min():.{digits}f}",
            "regret": f"{np.median(column['regret']):,.0f}",
            "longest run, s": f"{max(run['seconds'] for run in runs):.1f}",
        }


def draw_regret() -> None:
    figure, panels = plt.subplots(1, len(BENCHMARKS), figsize=(11, 2.9), layout="constrained")
    for panel, (name, benchmark) in zip(panels, BENCHMARKS.items(), strict=True):
        for method, colour in COLOURS.items():
            if runs := runs_of(name, method):
                episodes = np.unique(
                    np.geomspace(1, np.median([run["episodes"] for run in runs]), 60).astype(int)
                )
                going = [np.cumsum(benchmark.best - np.array(run["returns"])) for run in runs]
                means = [
                    np.mean([own[count - 1] / count for own in going if len(own) >= count])
                    for count in episodes
                ]
                panel.plot(episodes, means, color=colour, label=METHODS[method].strip("`"))
                panel.plot(episodes[-1], means[-1], "o", color=colour)
        panel.set(xscale="log", title=name, xlabel="real episodes", ylim=(0, None))
    panels[0].set_ylabel("mean regret an episode so far")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(IMAGES / "learning-regret.png")


def at(rounds: list[dict[str, Any]], episodes: int) -> dict[str, Any]:
    return [each for each in rounds if each["episodes"] <= episodes][-1]


def sine_effect() -> Iterator[dict[str, Any]]:
    runs, counts = [run["rounds"] for run in results("sine", "effects")], np.arange(10, 121)
    errors = {
        who: np.array([[np.abs(at(run, count)[who] - OPTIMUM).mean() for count in counts] for run in runs])
        for who in ("policy", "predictor")
    }
    figure, panels = plt.subplots(1, 4, figsize=(11, 3), layout="constrained", width_ratios=[1.6, 1, 1, 1])
    for who, label, colour in (
        ("policy", "evolved policy", "#0072b2"),
        ("predictor", "predictor's best action", "#d55e00"),
    ):
        panels[0].plot(counts, errors[who].mean(axis=0), color=colour, label=label)
        panels[0].fill_between(
            counts, *np.quantile(errors[who], [0.25, 0.75], axis=0), color=colour, alpha=0.15, lw=0
        )
        for panel, count in zip(panels[1:], (15, 35, 75), strict=True):
            panel.plot(CONTEXTS, at(runs[0], count)[who], color=colour)
            panel.plot(CONTEXTS, OPTIMUM, "k:", lw=1)
            panel.set(title=f"seed 0, {count} episodes", xlabel="context", ylim=(-10.5, 10.5))
    panels[0].set(
        xlabel="real episodes", ylabel="distance from the optimum", ylim=(0, None), title="mean and quartiles"
    )
    panels[0].legend(frameon=False)
    panels[1].set_ylabel("action (dotted: the optimum)")
    figure.savefig(IMAGES / "learning-sine.png")
    for count in (10, 15, 20, 30, 50, 75, 120):
        policy, predictor = (errors[who][:, count - counts[0]] for who in errors)
        yield {
            "episodes": count,
            "evolved policy": float(policy.mean()),
            "predictor's best action": float(predictor.mean()),
            "seeds where the policy is nearer": int(np.sum(policy < predictor)),
        }


def curriculum() -> Iterator[dict[str, Any]]:
    runs = [run["courses"] for run in results("flappy", "learn")]
    # From the last round in which no gate is imagined.
    start = max(0, next(place for place, stage in enumerate(runs[0]) if any(stage["gates"])) - 1)
    shown = [runs[0][place] for place in np.linspace(start, len(runs[0]) - 1, 6).round().astype(int)]
    figure, panels = plt.subplots(2, 3, figsize=(11, 4), layout="constrained", sharex=True, sharey=True)
    for panel, stage in zip(panels.ravel(), shown, strict=True):
        for frame, top, bottom in stage["gates"][0]:
            panel.bar(
                [frame, frame],
                [top, 405 - bottom],
                -13,
                [0, bottom],
                align="edge",
                color="#009e73",
                alpha=0.7,
            )
        for frame in range(70, 300, 36):
            panel.axvline(frame, color="k", lw=0.6, ls=":")
        panel.set(title=f"after {stage['episodes']} episodes", xlim=(0, 300), ylim=(405, 0))
    figure.supxlabel(
        "frame of a course that the predictor imagines, seed 0 (dotted: where real gates end)", size=9
    )
    figure.supylabel("height, pixels", size=9)
    figure.savefig(IMAGES / "learning-flappy.png")

    def median(values: list[float]) -> str:
        return f"{np.median(values):.0f}" if values else ""

    for count in (5, 10, 20, 40, 80, 400):
        courses = [np.array(gates).reshape(-1, 3) for run in runs for gates in at(run, count)["gates"]]
        yield {
            "episodes": count if count < 400 else "last round",
            "gates": f"{np.mean([len(gates) for gates in courses]):.1f}",
            "first at frame": median([gates[0, 0] for gates in courses if len(gates)]),
            "frames apart": median([np.diff(gates[:, 0]).mean() for gates in courses if len(gates) > 1]),
            "sd of heights": median([gates[:, 1].std(ddof=1) for gates in courses if len(gates) > 2]),
        }


if __name__ == "__main__":
    IMAGES.mkdir(exist_ok=True)
    for title, rows in (
        *((name, comparison(name)) for name in BENCHMARKS),
        ("sine", sine_effect()),
        ("flappy", curriculum()),
    ):
        print(f"\n{title}\n")
        print_table(rows)
    draw_regret()
