"""Whatever the defaults are, settings still give each algorithm as it was first published."""

import keras
import numpy as np
import pytest

from tests.toys import CLASSIC_SAC, Match, small, source
from tfrl.networks.layers import named_layers

PLAIN = {"weight_averaging": 0.0, "normalize_observations": False, "normalize_rewards": False}
PENALTIES = {"mean_lambda": 1e-3, "std_lambda": 1e-3, "z_lambda": 1e-3}
FORMS = {
    "a2c": {"n_step": 2, "trunk_units": (4,), "standardize_advantages": False, "layer_norm": False},
    "reinforce": {"outlier_memory": 0},
    "trpo": {"outlier_memory": 0},
    "trpo lbfgs": {"outlier_memory": 0, "critic_fit": "lbfgs", "lbfgs_iterations": 2},
    "ppo": {
        "outlier_memory": 0,
        "activation": "tanh",
        "layer_norm": False,
        "max_gradient_norm": 0.5,
    },
    "cvae": {"outlier_memory": 0},
    "sac": CLASSIC_SAC | PENALTIES,
    "sac value": CLASSIC_SAC | PENALTIES | {"value_network": True, "critics": 1},
    "rdpg": {"actor_interval": 1},
    "rdpg window": {"actor_interval": 1, "form": "window"},
    "bcq": {},
}


@pytest.mark.parametrize("form", FORMS)
def test_a_classic_form_has_plain_networks_that_all_learn(form):
    algo = form.split()[0]
    agent, env = small(algo, "eager", **PLAIN, **FORMS[form]), Match(discrete=algo == "a2c")
    agent.build(env)
    before = {name: network.flat_weights() for name, network in agent.networks.items()}
    agent.fit(source(algo, env, 16), steps=2 if algo in ("bcq", "reinforce") else 16, verbose=0)

    for name, network in agent.networks.items():
        assert np.any(network.flat_weights() != before[name]), name
    normalizations = keras.layers.LayerNormalization | keras.layers.RMSNormalization
    assert not any(isinstance(each, normalizations) for each in named_layers(agent).values())
    assert "critic" not in agent.networks or agent.critic.head.units == 1
