"""From a policy's gain over the log to a verdict, with what it could miss or what would help."""

from collections.abc import Mapping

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


def judge(method: str, gain: Interval, episodes: int, missed_rate: float) -> tuple[str, str]:
    """The verdict and its reason."""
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
    margin = gain.value - gain.low if gain.value > 0 else gain.high - gain.value
    if margin**2 >= _LARGEST_GROWTH * gain.value**2:
        return CANNOT_TELL, (
            f"{reason} Any gap is small beside that interval, which four times the episodes "
            "would halve."
        )
    # A margin falls with the root of the episodes. Half as many again allows for bad luck.
    more = episodes * (1.5 * (margin / gain.value) ** 2 - 1)
    return CANNOT_TELL, f"{reason} About {_about(more)} more episodes would show a gap this large."


def _about(number: float) -> str:
    return f"{float(f'{number:.2g}'):,.10g}"
