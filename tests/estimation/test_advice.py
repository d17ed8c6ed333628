"""What "cannot tell" says would help."""

import numpy as np
import pytest

from tfrl.estimation.intervals import Interval
from tfrl.estimation.verdicts import CANNOT_TELL, judge


@pytest.mark.quick
@pytest.mark.parametrize(
    ("gain", "bias", "advice"),
    [
        # Luck's 20 must shrink to 10, which takes 1.5 * 4 times the 100 episodes.
        ((10, -10, 30), (0, 9), "About 500 more episodes"),
        # Here its 18 must shrink to 8.
        ((10, -10, 30), (2, 9), "About 660 more episodes"),
        ((-10, -30, 10), (9, 2), "About 660 more episodes"),
        ((10, -10, 30), (12, 0), "Of its margin, 12 is doubt"),
        ((0, -20, 20), (1, 1), "four times the episodes would halve"),
        ((0, -20, 20), (15, 15), "Of its margin, 15 is doubt"),
    ],
)
def test_more_episodes_are_promised_only_against_luck(gain, bias, advice):
    verdict, reason = judge("fitted_q", Interval(*gain), np.array(bias), 100, missed_rate=0.01)
    assert verdict == CANNOT_TELL and advice in reason
