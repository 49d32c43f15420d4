"""The report of a run on a task."""

from collections import Counter
from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any

import numpy as np

from evopolicy.policies.task_policy import TaskPolicy
from evopolicy.report.shell import Page
from evopolicy.runs.record import Array
from evopolicy.search.parts import Moment
from evopolicy.tasks.builtin import NAMES, input_labels
from evopolicy.tasks.coding import Space

_MOST_LINKS, _MOST_SPECIES, _MOST_SPECIES_MOMENTS, _MOST_TRACES = 1500, 40, 200, 8
# By built-in task: the constants that its scene in replays.js needs.


def task_report(
    summary: Mapping[str, Any],
    sentences: Sequence[str],
    moments: Sequence[Moment],
    champion: TaskPolicy,
    episode: tuple[Array, Array, Array],
) -> Page:
    """`episode` is the states, actions and rewards of one of the champion's, or empty."""
    replay = _replay(summary, champion, *episode)
    data = {
        "run": dict(summary),
        "sentences": sentences,
        "history": {
            field: [getattr(moment, field) for moment in moments]
            for field in ("generation", "best", "median", "neurons")
        },
        "species": _species(moments),
        "plots": _search_plots(summary, moments),
        "network": _network(champion, input_labels(replay["scene"] or "") if replay else ()),
        "replay": replay,
    }
    title = f"{'Learning' if 'learning' in summary else 'Evolving'} {summary['task']}"
    return Page(title, "task_report.html", ("network.js", "replays.js", "task_report.js"), data)


def _search_plots(summary: Mapping[str, Any], moments: Sequence[Moment]) -> list[str]:
    """Those with something to show. `learn` has one moment a round, and its dense networks never grow."""
    learning = summary.get("learning")
    plots = ["fitness"] if len(moments) > bool(learning) else []
    if plots and not (learning and learning["settings"]["genome"] == "dense"):
        plots += ["species", "size"]
    return plots + ["front"] * (len(summary["policies"]) > 1)


def _species(moments: Sequence[Moment]) -> dict[str, Any]:
    """Members over time: of the largest species, in order of founding, and then of all others."""
    places = np.linspace(0, len(moments) - 1, min(len(moments), _MOST_SPECIES_MOMENTS)).astype(int)
    sampled, totals = [moments[place] for place in places], Counter[int]()
    for moment in sampled:
        totals.update(moment.species)
    largest = sorted(name for name, _ in totals.most_common(_MOST_SPECIES))
    members = {f"species {name}": [moment.species.get(name, 0) for moment in sampled] for name in largest}
    if len(totals) > len(largest):
        shown = np.sum(list(members.values()), axis=0)
        members["others"] = ([sum(moment.species.values()) for moment in sampled] - shown).tolist()
    return {"generation": [moment.generation for moment in sampled], "members": members}


def _network(policy: TaskPolicy, names: Sequence[str]) -> dict[str, Any] | None:
    """Nodes are (layer, role), the inputs first; links are (source, target, weight, delayed)."""
    if (described := policy.describe()) is None:
        return None
    nodes = [(0, names[index] if names else f"input {index}") for index in range(described.inputs)]
    nodes += [
        (each.layer, each.activation if each.output is None else f"output {each.output}")
        for each in described.neurons
    ]
    links = [
        (link.source, described.inputs + place, float(f"{link.weight:.4g}"), link.delayed)
        for place, neuron in enumerate(described.neurons)
        for link in neuron.links
    ]
    strongest = sorted(links, key=lambda link: abs(link[2]))[-_MOST_LINKS:]
    return {"nodes": nodes, "links": strongest, "left_out": len(links) - len(strongest)}


def _replay(
    summary: Mapping[str, Any], champion: TaskPolicy, states: Array, actions: Array, rewards: Array
) -> dict[str, Any] | None:
    """A built-in task has a scene. Of any other compiled one, the first numbers of its state are plotted."""
    scene, constants = None, {}
    if summary["task"] in NAMES and summary["code"] is None:
        task = import_module(f"evopolicy.tasks.builtin.{summary['task']}")
        # A task of the user's own may have the same name.
        spaces = (champion.coding.observations, champion.coding.actions)
        builtin = map(Space.of, (task.TASK.observations, task.TASK.actions))
        alike = [(each.kind, each.width) for each in spaces] == [(each.kind, each.width) for each in builtin]
        if alike and states.shape[1] in (0, task.TASK.state):
            scene = summary["task"]
            constants = {
                name: np.asarray(getattr(task, name)).tolist() for name in getattr(task, "SCENE", ())
            }
    if scene == "sine":
        contexts = np.linspace(-task.REACH, task.REACH, 161, dtype=np.float32)[:, None]
        constants["CURVE"] = [
            (float(context[0]), np.asarray(champion.act(context)).item()) for context in contexts
        ]
    elif not len(actions):
        return None

    def short(numbers: Array) -> Any:
        return np.nan_to_num(numbers.astype(float), posinf=0, neginf=0).round(4).tolist()

    return {
        "scene": scene,
        "constants": constants,
        "states": short(states[:, : _MOST_TRACES + 2 * (scene == "castle")]),
        "actions": short(actions[:, :_MOST_TRACES]),
        "returns": short(np.cumsum(rewards.reshape(len(actions), -1)[:, 0])) if len(actions) else [],
    }
