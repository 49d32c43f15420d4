from dataclasses import replace

import pytest
from browsing import LAPTOP, PHONE, visit
from exported import SCRIPT
from playwright.sync_api import expect

import evopolicy

PIXELS = "document.getElementById('replay').toDataURL()"


def points(page, plot, name):
    return page.evaluate("([id, name]) => byId(id).data.find((each) => each.name === name).y", [plot, name])


@pytest.mark.parametrize("task", ["cartpole", "dpnv", "flappy", "snake", "castle"])
def test_the_champion_is_replayed(browser, task, tmp_path):
    run = evopolicy.evolve(task, tmp_path, generations=4)
    steps = len(run.replay.actions)
    with visit(browser, (tmp_path / "report.html").as_uri(), PHONE if task == "snake" else LAPTOP) as page:
        page.fill("#step", "0")
        expect(page.locator("#play")).to_have_text("Play")
        first = page.evaluate(PIXELS)
        page.fill("#step", str(steps))
        expect(page.locator("#moment")).to_contain_text(f"of {steps:,}, return {run.replay.rewards.sum():,g}")
        assert page.evaluate(PIXELS) != first
        assert page.locator("#network path").count() == run.summary["connections"]
        assert points(page, "fitness", "best") == [moment.best for moment in run.history.moments]
        members = page.evaluate("byId('species').data.map((each) => each.y.at(-1))")
        assert sum(members) == sum(run.history.moments[-1].species.values())


def test_a_front_and_a_name_that_stays_text(browser, tmp_path):
    run = evopolicy.evolve("xor", generations=30, minimize_size=True)
    run.save(tmp_path / "xor")
    with visit(browser, (tmp_path / "xor/report.html").as_uri()) as page:
        assert points(page, "replay", "Champion") == pytest.approx(run.replay.actions.ravel(), abs=1e-4)
        assert page.locator("#front .point").count() == len(run.summary["policies"]) > 1
    replace(run, summary=run.summary | {"task": SCRIPT}).save(tmp_path / "own")
    with visit(browser, (tmp_path / "own/report.html").as_uri()) as page:
        assert SCRIPT in page.inner_text("#verdict")
        assert points(page, "replay", "state 0") == [0, 1, 2, 3, 4]


def test_learning_shows_reward_against_real_episodes(browser, tmp_path):
    run = evopolicy.learn("sine", tmp_path, episodes=12, generations=3, population=8)
    with visit(browser, (tmp_path / "report.html").as_uri()) as page:
        rewards = [episode["reward"] for episode in run.summary["learning"]["history"]]
        assert page.evaluate("byId('episodes').data[0].y") == rewards
        assert len(points(page, "replay", "Champion")) > 100
    assert "srcdoc" in evopolicy.load(tmp_path)._repr_html_()
