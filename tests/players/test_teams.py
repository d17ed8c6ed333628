"""Players who share a policy, and have no opponent."""

import functools

import keras
import numpy as np
import pytest
import supersuit
from pettingzoo.utils import parallel_to_aec

import tfrl
from tests.players.games import Duet, Roles, Season, Secret, Shifts, StatedSecret
from tests.toys import FAMILIES, small
from tfrl.runs.policies import open_policy

QUICK = {"hidden_units": (16,), "rollout_steps": 8, "learning_rate": 1e-2, "update_epochs": 4}


class Recorder(tfrl.PPO):
    def train_step(self, rollout):
        self.seen.append(rollout)
        return {}


def test_each_player_is_a_row_and_may_join_or_leave():
    agent = Recorder(num_envs=1, rollout_steps=8, hidden_units=(4,))
    agent.__dict__["seen"] = []
    agent.compile(run_eagerly=True)
    logs = agent.fit(Shifts, steps=1, log_info=["hours"], verbose=0).history
    [rollout] = agent.seen
    in_one_game = {
        "valid": [[1, 0, 0], [1, 1, 0], [0, 1, 0], [0, 1, 0]],
        "reward": [[1, 0, 0], [1, 10, 0], [0, 10, 0], [0, 10, 0]],
        "terminated": [[0, 0, 0], [1, 0, 0], [0, 0, 0], [0, 0, 0]],
        "truncated": [[0, 0, 0], [0, 0, 0], [0, 0, 0], [0, 1, 0]],
    }
    for field, rows in in_one_game.items():
        np.testing.assert_array_equal(getattr(rollout, field), rows * 2, field)
    valid = rollout.valid.numpy()
    for seen, times in ((rollout.observation, 0), (rollout.next_observation, 1)):
        assert (seen["observation_time"][valid].numpy() - times).tolist() == [0, 1, 1, 2, 3] * 2
        assert seen["observation_player_index"][valid].numpy().tolist() == [0, 0, 1, 1, 1] * 2
    assert (logs["steps"], logs["return"], logs["info_hours"]) == ([10], [16], [2.5])


def test_a_teams_score_is_the_mean_of_those_who_took_part():
    agent = small("ppo", "eager")
    agent.set_env_attr("wage", 2.0)
    logs = agent.fit(Shifts, steps=10, validation_data=Shifts, verbose=0).history
    assert (logs["return"], logs["val_return"]) == ([32], [16])
    assert agent.episodes(Shifts, 4)["return"].tolist() == [16] * 4


def test_a_time_limit_cuts_the_whole_game():
    logs = small("ppo", "eager").fit(
        tfrl.EnvConfig(Shifts, max_episode_steps=2), steps=1, verbose=0
    )
    assert logs.history["return"] == [6]


@pytest.mark.parametrize("algo", [*FAMILIES[:2], "dqn", "sac", "ppo-memory"])
def test_every_kind_of_loop_takes_players_who_come_and_go(algo):
    logs = small(algo, "eager").fit(Shifts, steps=40, validation_data=Shifts, verbose=0).history
    assert logs["val_return"] == [16]
    assert logs["updates"][0] > 0


def vector(processes=0):
    one = supersuit.pettingzoo_env_to_vec_env_v1(Roles())
    return supersuit.concat_vec_envs_v1(one, 4, num_cpus=processes)


FORMS = {
    "parallel": lambda: Roles,
    "object": Roles,
    "aec": lambda: lambda: parallel_to_aec(Roles()),
    "supersuit": vector,
}


@pytest.mark.parametrize("form", FORMS)
def test_one_policy_learns_a_role_for_each_player(form):
    agent, game = tfrl.PPO(**QUICK), FORMS[form]()
    logs = agent.fit(game, steps=1500, epochs=2, validation_data=game, verbose=0).history
    assert logs["val_return"][-1] == agent.evaluate(Roles) == 1
    assert [agent.act({"observation": [0.0], "player_index": i}) for i in range(3)] == [0, 1, 2]


def test_supersuits_processes_give_rows_as_they_declare_them():
    game = vector(processes=2)
    agent = small("ppo", "eager")
    logs = agent.fit(game, steps=1, verbose=0).history
    assert (logs["steps"], logs["length"]) == ([48], [1])
    assert agent.evaluate(game, episodes=12) == pytest.approx(float(agent.act([0.0]) < 3) / 3)
    game.close()


def test_players_who_take_turns_and_are_paid_alike_are_a_team():
    agent = tfrl.PPO(**QUICK)
    logs = agent.fit(Duet, steps=1500, validation_data=Duet, verbose=0).history
    assert logs["val_return"] == [3]
    assert "val_rating" not in logs


@pytest.mark.parametrize(("game", "state"), [(Secret, [0, 0, 1]), (StatedSecret, [1])])
def test_a_central_critic_sees_what_the_export_does_without(game, state, tmp_path):
    agent = tfrl.PPO(central_critic=True, **QUICK)
    agent.fit(game, steps=4000, validation_data=game, verbose=0)
    agent.save(tmp_path / "agent.keras")
    loaded = keras.saving.load_model(tmp_path / "agent.keras")
    seen = {"observation": np.zeros((2, 1)), "player_index": [0, 0]}
    values = loaded.value(seen | {"central_state": np.outer([1, -1], state)})
    np.testing.assert_allclose(values, [1, -1], atol=0.15)
    loaded.fit(game, steps=1, verbose=0)
    loaded.export(tmp_path / "export")
    inputs = open_policy(str(tmp_path / "export"), sample=False).inputs
    assert inputs.keys() == {"observation_observation", "observation_player_index"}


@pytest.mark.quick
@pytest.mark.parametrize(
    ("env", "settings", "cause"),
    [
        (functools.partial(Roles, widths=(1, 1, 2)), {}, r"'p_0' is Box.*'p_2' is Box.*pad_obs"),
        (functools.partial(Roles, names=()), {}, "possible_agents"),
        (tfrl.EnvConfig(Roles, frame_stack=2), {}, "takes no `frame_stack`"),
        (tfrl.EnvConfig(Roles, vectorization="async"), {}, "takes no `vectorization`"),
        (functools.cache(Roles), {}, "a new game each time"),
        ("pettingzoo/classic/tictactoe_v99", {}, "Cannot make .* not found"),
        ("CartPole-v1", {"central_critic": True}, "needs a PettingZoo game"),
    ],
)
def test_what_cannot_work_is_refused_by_name(env, settings, cause):
    with pytest.raises(tfrl.InputError, match=cause):
        tfrl.PPO(**settings).fit(env, steps=1)


def test_the_commands_train_score_and_record_a_team(command):
    flags = ("--env=pettingzoo/mpe/simple_spread_v4", "--env_kwargs=max_cycles=3", "--steps=48")
    flags += ("--num_envs=2", "--rollout_steps=4", "--final_episodes=3", "--eval_episodes=1")
    trained = command("train", "--algo=ppo", "--central_critic", "--export_dir=out", *flags)
    scored = command("evaluate", "--model=out", "--episodes=3", "--video=game.gif")
    assert (trained.status, scored.status) == (0, 0), trained.err + scored.err
    assert scored.out.partition(" over")[0] in trained.out
    assert command("collect", "--model=out", "--steps=6", "--out=log.npz").status == 0
    assert tfrl.load_dataset("log.npz").episode_lengths.tolist() == [3, 3]


@pytest.mark.parametrize(
    ("length", "pays_from", "given", "gamma"),
    [
        (25, 1, {}, 0.9),
        (100, 1, {}, 0.95),
        (25, 1, {"gamma": 0.99}, 0.99),
        (25, 25, {}, 0.99),
        (200, 1, {}, 0.99),
    ],
)
def test_a_short_game_that_pays_as_it_goes_gets_a_short_horizon(length, pays_from, given, gamma):
    agent = tfrl.PPO(**given)
    agent.build(functools.partial(Season, length, pays_from))
    assert agent.config.gamma == pytest.approx(gamma)
