"""The settings that every agent has."""

from typing import Annotated, Any

from tfrl.datasets.dataset import Dataset
from tfrl.envs.players.opening import Players
from tfrl.settings import Adjustable, Config, Names, Option, Rate, Units
from tfrl.spaces.spaces import Spaces

CRITICS = ("critic", "value")


class AgentConfig(Config):
    seed: Annotated[
        int, Option("Seeds the weights, the noise and the environments.", at_least=0, at_most=2**63)
    ] = 0
    gamma: Annotated[
        Adjustable,
        Option(
            "The discount. In IQL it is 0.997 by default on a log of long episodes that terminate.",
            at_least=0,
            at_most=1,
        ),
    ] = 0.99
    hidden_units: Annotated[
        Units, Option("The sizes of each network's hidden layers.", at_least=1)
    ] = (
        64,
        64,
    )
    critic_units: Annotated[
        Units | None, Option("The critic's hidden layers, if not hidden_units.", at_least=1)
    ] = None
    trunk_units: Annotated[
        Units, Option("Hidden layers that all networks share, before their own.", at_least=1)
    ] = ()
    critic_only: Annotated[
        Names, Option("Keys of a Dict observation that the critic reads, and the policy does not.")
    ] = ()
    layer_norm: Annotated[
        bool,
        Option(
            "Put a LayerNormalization before each hidden layer's activation. In PPO it is on by "
            "default where all actions are amounts."
        ),
    ] = False
    unit_norm: Annotated[
        bool,
        Option("Put an RMSNormalization there instead, and keep each unit's weights at length 1."),
    ] = False
    activation: Annotated[
        str,
        Option("The hidden layers' activation.", choices=("tanh", "relu", "elu", "gelu", "silu")),
    ] = "tanh"
    image_axes: Annotated[
        str,
        Option(
            "Which axes the CNN takes for an image's height and width: the longest two that are "
            "neighbours, or those before the channels, which come first only on the shorter end "
            "of three axes.",
            choices=("longest", "positional"),
        ),
    ] = "longest"
    optimizer: Annotated[
        str, Option("Each network's optimizer.", choices=("adam", "rmsprop", "sgd"))
    ] = "adam"
    learning_rate: Annotated[Rate, Option("Each optimizer's step size.", above=0)] = 3e-4
    critic_learning_rate: Annotated[
        Rate | None, Option("The critic's step size, if not learning_rate.", above=0)
    ] = None
    decay_steps: Annotated[
        int | None,
        Option("Steps over which learning rates fall linearly to 1% of their start.", at_least=1),
    ] = None
    weight_averaging: Annotated[
        float,
        Option(
            "After each epoch, the weights are an average over about this last share of training.",
            at_least=0,
            at_most=1,
        ),
    ] = 0.05
    max_gradient_norm: Annotated[
        float | None, Option("Clips the norm of each network's gradient.", above=0)
    ] = None
    normalize_observations: Annotated[
        bool, Option("Standardise observations by their running mean and variance.")
    ] = True
    observation_clip: Annotated[
        float, Option("The bound on standardised observations.", above=0)
    ] = 10.0
    scale_choices: Annotated[
        bool, Option("Multiply a discrete observation's one-hot vector by the root of its length.")
    ] = False
    normalize_rewards: Annotated[
        bool, Option("Divide rewards by a running measure of their size, without centring.")
    ] = True
    reward_clip: Annotated[
        float | None, Option("A bound on normalised rewards, which hides rare large ones.", above=0)
    ] = None
    reward_scale: Annotated[
        float, Option("Multiplies rewards, after any normalising.", above=0)
    ] = 1.0

    @classmethod
    def defaults_for(cls, players: Players) -> dict[str, Any]:
        """The defaults that differ in a game of several players."""
        return {}

    @classmethod
    def defaults_in(cls, spaces: Spaces) -> dict[str, Any]:
        """The defaults that differ for these observations and actions."""
        return {}

    @classmethod
    def defaults_on(cls, log: Dataset) -> dict[str, Any]:
        """The defaults that differ on an agent's first log. Only `Adjustable` ones can."""
        return {}

    def units_of(self, network: str) -> Units:
        own = self.critic_units if network in CRITICS else None
        return self.hidden_units if own is None else own

    def rate_setting_of(self, network: str) -> str:
        has_own = network in CRITICS and self.critic_learning_rate is not None
        return "critic_learning_rate" if has_own else "learning_rate"

    def learning_rate_of(self, network: str) -> Rate:
        return getattr(self, self.rate_setting_of(network))


class ActorSettings(Config):
    action_activation: Annotated[
        str | None,
        Option(
            "How the actor's output becomes a Box action, if not as is usual for the algorithm.",
            choices=("tanh", "linear"),
        ),
    ] = None


class CriticWarmup(Config):
    critic_warmup_steps: Annotated[
        int | None,
        Option(
            "After init_from, steps in which a fresh critic learns alone, if not automatic.",
            at_least=0,
        ),
    ] = None
