"""A seat against an opponent: whose reward is whose, and who moves for the other side."""

import functools
import json

import keras
import numpy as np
import pytest

import tfrl
from tests.players.games import Relay, Roles, first_free
from tests.toys import small

TIC_TAC_TOE = "pgx/tic_tac_toe"


def against(opponent, game=TIC_TAC_TOE):
    return tfrl.EnvConfig(game, opponent=opponent)


def taking_the_first_free_cell():
    """Equal logits make the first legal move the greedy one, and this slope makes it certain."""
    agent = small("ppo", learning_rate=1e-12)
    agent.build(TIC_TAC_TOE)
    *others, bias = agent.actor.trainable_weights
    for weight in others:
        weight.assign(0 * weight.value)
    bias.assign(-40.0 * np.arange(9))
    return agent


def test_each_reward_reaches_the_player_who_earned_it():
    """Ann's steps pay 1 + 2 and then 4. Bob's one step pays -2 from before it, 1, and -3 after."""
    settings = {"hidden_units": (16,), "rollout_steps": 8, "learning_rate": 5e-3, "gae_lambda": 1.0}
    agent = tfrl.PPO(gamma=0.5, **settings)
    agent.fit(Relay, steps=3000, verbose=0)
    values = agent.value({"observation": [0, 2, 1], "player_index": [0, 0, 1]})
    np.testing.assert_allclose(values, [3 + 0.5 * 4, 4, -4], atol=0.1)
    played = agent.episodes(Relay, 4)[["seat", "return", "length", "outcome"]]
    assert played.to_numpy().tolist() == [[0, 7, 2, 1], [1, -4, 1, -1]] * 2


@pytest.mark.quick
def test_a_game_that_ends_before_a_players_first_move_still_pays_it():
    folds = functools.partial(Relay, order=(0,), pays=((-1, 1),))
    agent = small("ppo", "eager")
    assert agent.fit(folds, steps=1, verbose=0).history["return"] == [0]
    assert agent.episodes(folds, 2)["return"].tolist() == [-1, 1]


def test_seats_alternate_and_a_function_moves_for_the_other():
    moves, given = [], []

    def opponent(observation, action_mask):
        given.append((observation, action_mask.tolist()))
        return 2

    game = Relay(order=(0, 1), moves=moves)
    small("ppo", "eager").fit(against(opponent, game), steps=1, verbose=0)
    times = [time for time, _ in given]
    assert times[:4] in ([0, 1, 0, 1], [1, 0, 1, 0])
    assert given[0][1] == [False, True, True]
    assert {action for _, action in moves} == {1, 2}


def test_a_side_of_several_players_is_known_by_their_names():
    game = functools.partial(Roles, names=("red_0", "red_1", "blue_0", "blue_1"))
    agent = small("ppo", "eager")
    agent.build(game)
    asked = []
    agent.evaluate(against(lambda seen: asked.append(seen) or 0, game), episodes=1)
    # For that episode, red_1 is the agent's partner. The next, which is not played, asks nothing.
    assert len(asked) == 2


@pytest.mark.parametrize("kind", ["agent", "file", "export", "function"])
def test_any_kind_of_opponent_plays_a_pgx_game_in_training_and_scoring(kind, tmp_path):
    """If both take the first free cell, whoever begins wins with their fourth move."""
    agent, other = taking_the_first_free_cell(), taking_the_first_free_cell()
    places = {"file": tmp_path / "other.keras", "export": tmp_path / "other"}
    if kind in places:
        (other.save if kind == "file" else other.export)(places[kind])
    env, ended = against({"agent": other, "function": first_free, **places}[kind]), []
    reader = keras.callbacks.Callback()
    reader.on_episodes_end = ended.append
    agent.fit(env, steps=80, callbacks=[reader], verbose=0)
    assert agent.trainer.loop.in_graph == (kind in ("agent", "file"))
    assert set(zip(ended[0]["return"], ended[0]["length"], strict=True)) == {(1, 4), (-1, 3)}
    played = agent.episodes(env, 4)[["seat", "return", "length"]]
    assert played.to_numpy().tolist() == [[0, 1, 4], [1, -1, 3]] * 2


def test_a_file_does_not_swap_its_opponent_for_another(tmp_path):
    agent = taking_the_first_free_cell()
    agent.fit(against(first_free), steps=1, verbose=0)
    assert agent.episodes(TIC_TAC_TOE, 2)["length"].tolist() == [4, 3]
    agent.save(tmp_path / "agent.keras")
    with pytest.raises(tfrl.InputError, match="an opponent that its file does not hold"):
        tfrl.load_agent(tmp_path / "agent.keras").evaluate(TIC_TAC_TOE)


def stranger():
    agent = small("ppo")
    agent.build("CartPole-v1")
    return agent


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        (lambda: against(lambda _: 0, Relay), "chose 0, which the game does not allow"),
        (lambda: against(lambda _: 1.5, Relay), "chose 1.5"),
        (lambda: against(lambda _: None, Relay), "chose None"),
        (lambda: against("slef", Relay), "'slef' is none of those"),
        (lambda: against("tests.players.games:frist", Relay), "no function 'frist'"),
        (lambda: against(lambda: 1, Relay), r"this one is function\(\)"),
        (lambda: against(3), "not a int"),
        (lambda: against(stranger()), "not an agent for this game"),
        (lambda: against("self", "CartPole-v1"), "not for a CartPoleEnv"),
        (lambda: against("self", "pgx/2048"), "has one player"),
        (lambda: tfrl.EnvConfig(TIC_TAC_TOE, opponent="self", frame_stack=2), "no `frame_stack`"),
    ],
)
def test_a_wrong_opponent_is_refused_by_name(env, cause):
    with pytest.raises(tfrl.InputError, match=cause):
        small("ppo", "eager").fit(env(), steps=8, verbose=0)


def test_the_command_plays_two_models_against_each_other(command):
    agent = taking_the_first_free_cell()
    agent.save("agent.keras")
    agent.export("export")
    flags = ("--model=agent.keras", "--opponent=export", f"--env={TIC_TAC_TOE}", "--episodes=5")
    assert json.loads(command("evaluate", *flags, "--json").out)["seats"] == [
        {"seat": 0, "wins": 3, "draws": 0, "losses": 0},
        {"seat": 1, "wins": 0, "draws": 0, "losses": 2},
    ]
    assert "Seat 1: 0 wins, 0 draws, 2 losses\nAll games" in command("evaluate", *flags).out
