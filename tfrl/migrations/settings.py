"""The values that a stored agent or run takes for the settings that it does not state."""

from collections.abc import Mapping
from typing import Any

# What agents did up to 6fd59ec, wherever that is not today's default. A key is a class of settings,
# and holds for the classes that derive from it.
_FORMER_VALUES: dict[str, dict[str, Any]] = {
    "AgentConfig": {
        "image_axes": "positional",
        "weight_averaging": 0.0,
        "unit_norm": False,
        "scale_choices": False,
        "reward_clip": 10.0,
    },
    "OnPolicyConfig": {"outlier_memory": 0},
    "A2CConfig": {
        "hidden_units": [64, 64],
        "activation": "tanh",
        "layer_norm": False,
        "max_gradient_norm": 0.5,
        "entropy_weight": 0.0,
        "initial_log_std": 0.0,
        "gae_lambda": 1.0,
    },
    "PPOConfig": {
        "learning_rate": 5e-4,
        "max_gradient_norm": 0.5,
        "standardize_advantages": False,
        "update_epochs": 5,
        "initial_log_std": 0.0,
        "hidden_units": [64, 64],
        "activation": "tanh",
        "layer_norm": False,
        "batch_size": 128,
        "entropy_weight": 0.0,
        "target_kl": None,
        "step_back": False,
        "gae_lambda": 0.95,
    },
    "PQNConfig": {"max_gradient_norm": 10.0},
    "ReplayConfig": {"reward_clip": 100.0, "least_label_count": 0},
    "OfflineConfig": {"reward_clip": 1e6},
    "CloningSettings": {"censor_bounds": False},
    "DistributionSettings": {"atoms": 1},
    "DQNSettings": {"max_gradient_norm": 10.0},
    "DQNConfig": {
        "hidden_units": [64, 64],
        "learning_rate": 5e-4,
        "n_step": 1,
        "target_interval": 100,
        "final_epsilon": 0.05,
        "exploration_steps": 20_000,
        "random_run_steps": 1.0,
        "random_run_share": 1.0,
        "stop_at_detours": False,
    },
    "IQLConfig": {"beta": 1.0, "check_advantages": False, "critic_layer_norm": False},
    "CQLConfig": {"reward_clip": 1e6},
    "SACConfig": {
        "hidden_units": [256, 256],
        "critic_units": None,
        "learning_rate": 3e-4,
        "tau": 0.005,
        "actor_interval": 1,
        "temperature": 0.2,
        "amount_entropy": -1.0,
        "critic_action_scale": 1.0,
    },
}


def is_former(stored: Mapping[str, Any]) -> bool:
    """Whether these settings were stored by 6fd59ec or earlier."""
    return "weight_averaging" not in stored


def with_former_values(stored: Mapping[str, Any], config_class: type) -> dict[str, Any]:
    if not is_former(stored):
        return dict(stored)
    settings: dict[str, Any] = {}
    for ancestor in reversed(config_class.__mro__):
        if ancestor.__module__.startswith("tfrl."):
            settings |= _FORMER_VALUES.get(ancestor.__name__, {})
        else:  # A default that a user's own class states is the same as it was.
            settings = {
                name: value for name, value in settings.items() if name not in vars(ancestor)
            }
    settings |= stored
    if hasattr(config_class, "huber_delta") and not settings.get("huber_delta"):
        settings["huber_delta"] = 10.0 if settings.get("normalize_rewards", True) else 1.0
    return settings
