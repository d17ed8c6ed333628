"""REINFORCE (Williams 1992)."""

from typing import Annotated

from tfrl.agent.registry import register
from tfrl.algorithms.families.on_policy import OnPolicyAgent, OnPolicyConfig
from tfrl.batches.experience import Experience
from tfrl.batches.specs import RolloutSpec
from tfrl.networks.network import Logs, Network
from tfrl.ops import returns, statistics
from tfrl.settings import Option, Rate


class ReinforceConfig(OnPolicyConfig):
    learning_rate: Rate = 3e-3
    episodes_per_update: Annotated[int, Option("Whole episodes in each update.", at_least=1)] = 8
    longest_episode: Annotated[
        int, Option("The step at which an episode is cut off.", at_least=1)
    ] = 1000


@register("reinforce")
class Reinforce(OnPolicyAgent):
    """The policy gradient from whole episodes' returns. With no critic, it never bootstraps.

    The actor descends -mean(R log pi(a | s)), where R is the return to the episode's end.

    Williams 1992, "Simple Statistical Gradient-Following Algorithms for Connectionist
    Reinforcement Learning".
    """

    config_class = ReinforceConfig
    config: ReinforceConfig

    def batch_spec(self) -> RolloutSpec:
        return RolloutSpec(self.config.longest_episode, self.config.episodes_per_update)

    def build_networks(self) -> list[Network]:
        self.actor = self.make_actor()
        return [self.actor]

    def train_step(self, episodes: Experience) -> Logs:
        rewards = self.scale_rewards(episodes.reward)
        to_go = returns.monte_carlo(rewards, episodes.ended, self.current("gamma"))
        batch = self.as_rows(episodes, to_go, to_go)
        entropy = self.actor.distribution(batch.policy_inputs).entropy()
        return {
            "entropy": statistics.mean(entropy, batch.weights),
            "actor_loss": self.step_actor(batch),
        }
