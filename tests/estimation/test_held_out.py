"""Episodes keep their side of a split, and an agent knows those that it has learned from."""

from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest

import tfrl
from tests.toys import small
from tfrl.datasets import identities
from tfrl.datasets.identities import SeenEpisodes, identify
from tfrl.dynamics.validation import LogValidation


def plant(episodes, seed=0):
    """The first rows are the same however many episodes there are."""
    draws = np.random.default_rng(seed).random((5 * episodes, 3))
    frame = pd.DataFrame(
        {"obs_a": draws[:, 0], "obs_b": draws[:, 1], "action": 1 * (draws[:, 2] > 0.5)}
    )
    return frame.assign(reward=frame.action, episode=frame.index // 5, done=frame.index % 5 == 4)


def clicks(rows, seed=0):
    """There are only a dozen different rows."""
    draws = np.random.default_rng(seed).random((rows, 3))
    city, action = (
        np.array(["ayr", "bath", "cork"])[(3 * draws[:, 0]).astype(int)],
        draws[:, 1] > 0.5,
    )
    reward = draws[:, 2] < 0.2 + 0.5 * (action == (city == "bath"))
    return pd.DataFrame({"obs": city, "action": 1 * action, "reward": 1 * reward, "done": 1})


def held(frame, share=0.2):
    return set(identify(tfrl.hold_out(tfrl.load_dataset(frame), share)[1]).tolist())


@pytest.mark.quick
@pytest.mark.parametrize("make", [plant, clicks])
def test_an_episode_keeps_its_side_as_the_log_grows(make):
    ids = set(identify(tfrl.load_dataset(make(1000))).tolist())
    assert len(ids) == 1000
    assert held(make(1000)) == held(make(1300)) & ids
    assert held(make(1000), 0.1) < held(make(1000))
    assert len(held(make(1000))) == pytest.approx(200, abs=40)


def test_it_keeps_its_side_under_other_names_orders_rewards_and_label_numbers():
    frame = plant(200).assign(obs_c=np.tile(["m", "n"], 500))
    other = frame.sort_values("episode", ascending=False, kind="stable")[frame.columns[::-1]]
    newcomer = plant(1, seed=1).assign(obs_c="a", episode=-1)
    changed = held(pd.concat([other.assign(reward=7, episode=other.episode + 50), newcomer]))
    assert held(frame) <= changed and len(changed - held(frame)) <= 1


@pytest.mark.parametrize("by", ["identity", "position"])
def test_each_side_of_a_split_can_be_split_again(by):
    sides = tfrl.hold_out(tfrl.load_dataset(plant(2000)), 0.3, by)
    counts = [len(part.episode_lengths) for side in sides for part in tfrl.hold_out(side, 0.25)]
    assert counts == pytest.approx([1050, 350, 450, 150], rel=0.2)


def test_equal_rows_are_split_like_any_others():
    training, held_out = tfrl.hold_out(tfrl.load_dataset(clicks(20_000)), 0.3)
    assert held_out.rewards.mean() == pytest.approx(training.rewards.mean(), abs=0.02)


def test_a_split_by_position_is_exact_and_bad_shares_are_refused():
    log = tfrl.load_dataset(plant(50))
    assert [len(part) for part in tfrl.hold_out(log, 0.2, by="position")] == [200, 50]
    for share in (0, 1, 1e-9):
        with pytest.raises(tfrl.InputError, match="share"):
            tfrl.hold_out(log, share)


@pytest.mark.parametrize("make", [plant, clicks])
def test_an_estimate_skips_what_the_agent_or_its_forebears_learned_from(make, tmp_path):
    training, held_out = tfrl.hold_out(tfrl.load_dataset(make(500)), 0.2)
    first = small("bc", "eager")
    first.fit(training, steps=1, verbose=0)
    first.save(tmp_path / "first.keras")
    agent = small("iql", "eager")
    agent.init_from(tmp_path / "first.keras")

    def used(log, **options):
        found = tfrl.estimate_return(agent, log, updates=1, **options)
        return found.episodes, found.skipped_episodes

    kept = len(held_out.episode_lengths)
    assert used(tfrl.load_dataset(make(600))) == (kept + 100, 500 - kept)
    assert used(tfrl.load_dataset(make(500, seed=1))) == (500, 0)
    assert used(tfrl.load_dataset(make(500)), include_trained=True) == (500, 0)
    found = tfrl.estimate_return(agent, training)
    assert (list(found), "learned from all" in found.reason) == ([], True)


def test_of_very_many_episodes_only_those_known_to_be_new_are_used(monkeypatch):
    monkeypatch.setattr(identities, "_MOST_REMEMBERED", 100)
    ids = identify(tfrl.load_dataset(plant(2000)))
    seen = SeenEpisodes().including(ids[:1000])
    unseen = seen.unseen(ids)
    assert not unseen[:1000].any() and 70 < unseen.sum() < 130
    assert seen.unseen(ids[1000:]).all()


def test_a_log_as_validation_data_gives_the_policys_return():
    training, held_out = tfrl.hold_out(tfrl.load_dataset(clicks(6000)), 0.5)
    agent = small("iql", "graph", learning_rate=0.01, batch_size=128)
    logs = agent.fit(training, steps=400, epochs=2, validation_data=held_out, verbose=0).history
    assert logs["val_return"][-1] == pytest.approx(0.7, abs=0.04)
    assert (logs["val_strayed"], round(logs["val_action_gap"][-1], 1)) == ([0, 0], 0.5)


def test_a_step_outside_the_log_gets_its_lowest_reward_and_then_its_highest():
    frame = clicks(600).assign(reward=lambda rows: 5 * rows.reward - 2)
    agent = small("bc", "graph", learning_rate=0.01)
    agent.fit(tfrl.load_dataset(frame.assign(action=1 * (frame.index > 9))), steps=50, verbose=0)
    never_tried = tfrl.load_dataset(frame.assign(action=0))
    scores = LogValidation(agent.spaces, never_tried, 0.99)(agent.policy())
    found = [scores[name] for name in ("strayed", "return", "hopeful_return")]
    assert found == pytest.approx([1, -2, 3])


@pytest.mark.parametrize(("reward", "bounds"), [(1, [0, 1]), (-1, [-1, 0])])
def test_a_step_outside_the_log_may_end_an_episode(reward, bounds):
    frame = plant(100).assign(reward=reward)
    agent = small("bc", "graph", learning_rate=0.01)
    agent.fit(tfrl.load_dataset(frame.assign(action=1 * (frame.index > 9))), steps=50, verbose=0)
    scores = LogValidation(agent.spaces, tfrl.load_dataset(frame.assign(action=0)), 0.0)(
        agent.policy()
    )
    assert [scores["return"], scores["hopeful_return"]] == pytest.approx(bounds)


@pytest.mark.parametrize(("chooses", "left"), [(False, True), (True, False)])
def test_an_estimate_skips_the_episodes_by_which_a_callback_chose(chooses, left, tmp_path):
    training, validation = tfrl.hold_out(tfrl.load_dataset(clicks(400)), 0.5)
    saver = keras.callbacks.ModelCheckpoint(
        tmp_path / "a.keras", monitor="val_return", mode="max", save_best_only=chooses
    )
    small("bc", "eager").fit(
        training, steps=1, validation_data=validation, callbacks=[saver], verbose=0
    )
    found = tfrl.estimate_return(
        keras.saving.load_model(tmp_path / "a.keras"), validation, updates=1
    )
    assert bool(list(found)) == left


def test_a_logs_path_is_not_taken_for_an_environment(tmp_path):
    clicks(20).to_csv(tmp_path / "log.csv")
    log = tfrl.load_dataset(tmp_path / "log.csv")
    with pytest.raises(tfrl.InputError, match="is a file, and not an environment"):
        small("bc", "eager").fit(log, steps=1, validation_data=str(tmp_path / "log.csv"))


def test_a_log_is_refused_by_build_and_an_export_by_an_estimate(command):
    clicks(20).to_csv("log.csv")
    with pytest.raises(tfrl.InputError, match="On a log, `fit` builds"):
        tfrl.BC().build(tfrl.load_dataset("log.csv"))
    Path("export").mkdir()
    refused = command("evaluate", "--model=export", "--dataset=log.csv")
    assert "takes a .keras file" in refused.err
