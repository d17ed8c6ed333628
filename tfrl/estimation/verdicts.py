"""From a policy's gain over the log to a verdict, with what it could miss or what would help."""

from collections.abc import Mapping

import numpy as np

from tfrl.estimation.intervals import Interval
from tfrl.estimation.report import DOUBLY_ROBUST, FITTED_Q, TITLES, in_words

BETTER, WORSE, CANNOT_TELL = "better than the log", "worse than the log", "cannot tell"
# If the log would have to grow more than this many times, the two are called too close.
_LARGEST_GROWTH = 100


def method_for(gains: Mapping[str, Interval]) -> str | None:
    """The weights assume less than the fit does, so they decide if they can."""
    names = [name for name in (DOUBLY_ROBUST, FITTED_Q) if name in gains]
    decisive = (name for name in names if gains[name].low > 0 or gains[name].high < 0)
    return next(decisive, min(names, key=lambda k: gains[k].high - gains[k].low, default=None))


def judge(
    method: str, gain: Interval, bias: np.ndarray, episodes: int, missed_rate: float
) -> tuple[str, str]:
    """The verdict and its reason. `bias` is the part of each margin that is not luck."""
    title = TITLES[method][0].lower() + TITLES[method][1:]
    reason = f"The {title} estimate minus the log's return is {in_words(gain)}."
    if gain.high < 0:
        return WORSE, reason
    if gain.low > 0:
        if missed_rate < 0.5:
            why, often = "The log", f"once in {_about(1 / missed_rate)} episodes"
        else:
            why = "The log has few steps like the policy's, so it"
            often = f"{missed_rate:.2g} times an episode"
        return BETTER, (
            f"{reason} {why} could have missed a loss that comes {often} or less. If a step can "
            f"lose {_about(gain.value / missed_rate)} or more, as by a crash, give `reward_range`."
        )
    return CANNOT_TELL, f"{reason} {_what_would_tell(method, gain, bias, episodes)}"


def _what_would_tell(method: str, gain: Interval, bias: np.ndarray, episodes: int) -> str:
    gap, side = abs(gain.value), int(gain.value <= 0)
    margin, doubt = (gain.value - gain.low, gain.high - gain.value)[side], bias[side]
    is_small = margin**2 >= _LARGEST_GROWTH * gap**2
    if doubt > (margin if is_small else gap) / 2:
        refit = ", or give the fit more updates" if method == FITTED_Q else ""
        return (
            f"Of its margin, {_about(doubt)} is doubt about where the policy goes and what that "
            "is worth, which more of the same episodes may not remove. Log some in which the "
            f"operator acts as the policy does{refit}."
        )
    if is_small:
        return "Any gap is small beside that interval, which four times the episodes would halve."
    # Luck's part falls with the root of the episodes. Half as many again allows for bad luck.
    more = episodes * (1.5 * ((margin - doubt) / (gap - doubt)) ** 2 - 1)
    return f"About {_about(more)} more episodes would show a gap this large."


def _about(number: float) -> str:
    return f"{float(f'{number:.2g}'):,.10g}"
