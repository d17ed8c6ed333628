"""The pool of earlier versions, and the rating."""

import json
import shutil
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfrl
from tests.players.games import Relay
from tests.toys import small
from tfrl.runs.callbacks import EpochRecorder
from tfrl.training.ratings import performance
from tfrl.training.self_play import POOL_SIZE, OpponentPool

SELF_PLAY = tfrl.EnvConfig("pgx/tic_tac_toe", opponent="self")


class Contest(Relay):
    """Ann and Bob each take a number, and win it from the other."""

    def __init__(self):
        super().__init__(order=(0, 1))

    def payment(self, name, action):
        return (action, -action) if name == "ann" else (-action, action)


@pytest.mark.quick
def test_a_rating_is_elos():
    # With the added win and loss, 75 of 100 points: 400 log10(3) above the opponent.
    points = np.repeat([1.0, 0.0], [74, 24])
    rating, margin = performance([points], np.array([500.0]))
    assert rating == pytest.approx(690.85, abs=0.01)
    assert margin == pytest.approx(1.96 * 173.72 / np.sqrt(100 * 0.75 * 0.25), abs=0.01)
    assert performance([points, 1 - points], np.array([0.0, 381.7]))[0] == pytest.approx(190.85)
    assert performance([np.ones(98)], np.zeros(1))[0] == pytest.approx(400 * np.log10(99))


def test_half_the_opponents_are_the_newest_and_the_rest_span_the_run():
    agent = small("ppo")
    agent.build(Relay)
    pool = OpponentPool(agent)
    weight, held, drawn = pool.playing.weights[0], pool.playing.variables[0], []
    follow = tf.function(lambda: pool.follow(tf.constant(1024)))
    for version in range(600):
        weight.assign(np.full(weight.shape, version, "f"))
        follow()
        drawn.append(held.numpy().max())
    drawn, now = np.array(drawn)[100:], np.arange(100, 600)
    assert np.mean(drawn == now) == pytest.approx(0.5, abs=0.07)
    assert np.mean((drawn / now)[drawn < now]) == pytest.approx(0.5, abs=0.2)
    assert len(np.unique(pool.state["kept/0"][:POOL_SIZE])) == POOL_SIZE


def test_a_version_keeps_its_own_moves_as_the_agent_learns():
    agent = small("ppo", learning_rate=1e-2)
    agent.build(Contest)
    version = OpponentPool(agent).playing.policy()
    seen = {"observation_observation": [0], "observation_player_index": [0]}
    seen["action_mask"] = [[False, True, True]]
    before = version(seen)["probabilities"]
    agent.fit(Contest, steps=400, verbose=0)
    np.testing.assert_array_equal(version(seen)["probabilities"], before)
    assert agent.policy()(seen)["probabilities"][0, 2] > before[0, 2] + 0.2


def test_self_play_is_the_default_for_turns_and_is_scored_against_random_play():
    agent = small("ppo", learning_rate=1e-2, num_envs=8, rollout_steps=32)
    fit = {"validation_data": Contest, "validation_episodes": 200, "verbose": 0}
    logs = agent.fit(Contest, steps=4096, epochs=2, **fit).history
    # It takes 2. Random play takes 1.5 on average, and so loses half the games and draws the rest.
    assert logs["val_return"][-1] == pytest.approx(0.5, abs=0.1)
    assert logs["val_losses"][-1] == 0
    assert logs["return"][-1] < 0.3
    # It wins 72.5% of the points when it slips. Against its own frozen version it gains no more.
    assert logs["val_rating"] == pytest.approx([168, 168], abs=50)
    ladder = agent.trainer.loop.self_play.ladder.state["ratings"].numpy().copy()
    assert ladder.max() == logs["val_rating"][0]
    agent.fit(tfrl.EnvConfig(Contest, max_episode_steps=5), steps=1, verbose=0)
    np.testing.assert_array_equal(agent.trainer.loop.self_play.ladder.state["ratings"], ladder)


@pytest.mark.parametrize("algo", ["ppo-memory", "dqn"])
def test_a_resumed_game_against_itself_is_bit_for_bit(algo, tmp_path):
    def run():
        agent = small(algo, num_envs=32, **({"updates_per_step": 0.01} if algo == "dqn" else {}))
        resume = [tfrl.Resume(tmp_path / "run")]
        return agent.fit(SELF_PLAY, steps=6144, epochs=2, callbacks=resume, verbose=0).epoch

    run()
    unbroken = max((tmp_path / "run").iterdir()).rename(tmp_path / "unbroken.npz")
    assert run() == [1]
    halfway, resumed = (dict(np.load(path)) for path in sorted((tmp_path / "run").iterdir()))
    np.testing.assert_equal(resumed, dict(np.load(unbroken)))
    counts = [each["loop/self_play/pool/versions"] for each in (halfway, resumed)]
    assert counts == [3, 6]


@pytest.mark.quick
def test_the_best_agent_is_the_latest_that_is_not_plainly_worse():
    recorder, kept = EpochRecorder(mock.Mock(read_metrics=list), mock.Mock(), None), []
    recorder.set_model(mock.Mock(cost_limits={}))
    for epoch, (rating, against_random) in enumerate([(300, 1), (500, 0.5), (450, 0.4), (380, 1)]):
        recorder.on_epoch_begin(epoch)
        logs = {"val_return": against_random, "val_rating": rating, "val_rating_margin": 50}
        recorder.on_epoch_end(epoch, logs)
        kept.append(recorder.latest_is_best)
    assert kept == [True, True, True, False]


def test_the_command_shows_a_rating_and_resumes_with_a_games_defaults(command, tmp_path):
    flags = ("--algo=ppo", "--env=pettingzoo/classic/tictactoe_v3", "--hidden_units=8")
    flags += ("--steps=128", "--num_envs=2", "--rollout_steps=64", "--final_episodes=4")
    assert "val_rating" in command("train", *flags, "--run_dir=run", "--gae_lambda=0.7").out
    stored = json.loads((tmp_path / "run/config.json").read_text())["agent"]
    assert (stored["activation"], stored["gae_lambda"]) == ("relu", 0.7)
    shutil.move("run", "moved")
    assert command("train", "--resume=moved", "--steps=256").status == 0
    assert pd.read_csv("moved/metrics.csv")["val_rating"].notna().tolist() == [True, True]
