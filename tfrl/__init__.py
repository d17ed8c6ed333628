"""Deep reinforcement learning for Keras 3 and TensorFlow. These names are the public surface."""

# First, since it chooses a setting that TensorFlow reads as it loads.
from tfrl.runtime import preload  # noqa: F401

# isort: split
from tfrl.agent.agent import Agent
from tfrl.agent.config import AgentConfig
from tfrl.agent.loading import load_agent
from tfrl.agent.registry import register
from tfrl.algorithms.a2c import A2C
from tfrl.algorithms.bc import BC
from tfrl.algorithms.bcq import BCQ
from tfrl.algorithms.cql import CQL
from tfrl.algorithms.cvae import CVAEPolicy
from tfrl.algorithms.dqn import DQN
from tfrl.algorithms.families.off_policy import OffPolicyAgent, OffPolicyConfig
from tfrl.algorithms.families.offline import OfflineAgent, OfflineConfig
from tfrl.algorithms.families.on_policy import OnPolicyAgent, RolloutConfig
from tfrl.algorithms.iql import IQL
from tfrl.algorithms.ppo import PPO
from tfrl.algorithms.pqn import PQN
from tfrl.algorithms.rdpg import RDPG
from tfrl.algorithms.reinforce import Reinforce
from tfrl.algorithms.sac import SAC
from tfrl.algorithms.td3 import TD3
from tfrl.algorithms.trpo import TRPO
from tfrl.batches.experience import Decision, Experience, Sequences, Transitions
from tfrl.batches.specs import RolloutSpec, SequenceSpec, TransitionSpec
from tfrl.datasets.dataset import Dataset
from tfrl.datasets.loading import load_dataset
from tfrl.datasets.splitting import hold_out
from tfrl.envs.compiled.jax_env import JaxEnv
from tfrl.envs.compiled.tensor_env import TensorEnv
from tfrl.envs.config import EnvConfig
from tfrl.errors import DivergedError, InputError, Interrupted, TfrlError
from tfrl.estimation.estimates import estimate_return
from tfrl.networks.actor import Actor
from tfrl.networks.critic import Critic
from tfrl.networks.heads import ActionHead, CategoricalValueHead, ValueHead
from tfrl.networks.vae import VAE
from tfrl.ops import distributions, noise, returns
from tfrl.ops.losses import GaussianLogDensity, MaskedLogProbability
from tfrl.runtime import control
from tfrl.runtime.compile_cache.enabling import enable_compile_cache
from tfrl.settings import Adjustable, Option
from tfrl.training.checkpoints import Resume
from tfrl.version import __version__

__all__ = [
    "A2C",
    "BC",
    "BCQ",
    "CQL",
    "DQN",
    "IQL",
    "PPO",
    "PQN",
    "RDPG",
    "SAC",
    "TD3",
    "TRPO",
    "VAE",
    "ActionHead",
    "Actor",
    "Adjustable",
    "Agent",
    "AgentConfig",
    "CVAEPolicy",
    "CategoricalValueHead",
    "Critic",
    "Dataset",
    "Decision",
    "DivergedError",
    "EnvConfig",
    "Experience",
    "GaussianLogDensity",
    "InputError",
    "Interrupted",
    "JaxEnv",
    "MaskedLogProbability",
    "OffPolicyAgent",
    "OffPolicyConfig",
    "OfflineAgent",
    "OfflineConfig",
    "OnPolicyAgent",
    "Option",
    "Reinforce",
    "Resume",
    "RolloutConfig",
    "RolloutSpec",
    "SequenceSpec",
    "Sequences",
    "TensorEnv",
    "TfrlError",
    "TransitionSpec",
    "Transitions",
    "ValueHead",
    "__version__",
    "control",
    "distributions",
    "enable_compile_cache",
    "estimate_return",
    "hold_out",
    "load_agent",
    "load_dataset",
    "noise",
    "register",
    "returns",
]
