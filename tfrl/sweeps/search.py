"""Drawing a search's next candidate with Optuna."""

import statistics
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import TrialState

from tfrl.sweeps.outcomes import TrialOutcome
from tfrl.sweeps.space import Axis
from tfrl.sweeps.sweep import Sweep, Trial


def draw(
    sweep: Sweep, outcomes: Mapping[Trial, TrialOutcome], failed: Collection[Trial]
) -> dict[str, Any]:
    """The study is built anew from the trials so far, so a resume has no state to restore."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    seed = np.random.SeedSequence([sweep.seeds[0], len(sweep.candidates)]).generate_state(1)
    sampler = optuna.samplers.TPESampler(seed=int(seed[0]))
    study = optuna.create_study(direction="maximize", sampler=sampler)
    space = {name: _distribution(axis) for name, axis in sweep.search.items()}
    for index, candidate in enumerate(sweep.candidates):
        trials = sweep.trials_of(index)
        state, value = TrialState.RUNNING, None
        if any(trial in failed for trial in trials):
            # The sampler ignores a failed trial, but steers away from a pruned one.
            state = TrialState.PRUNED
        elif all(trial in outcomes for trial in trials):
            state = TrialState.COMPLETE
            value = statistics.fmean(outcomes[trial].validation for trial in trials)
        params = {
            name: candidate[name] if axis.scale else axis.values.index(candidate[name])
            for name, axis in sweep.search.items()
        }
        study.add_trial(
            optuna.trial.create_trial(state=state, value=value, params=params, distributions=space)
        )
    drawn = study.ask(space).params
    return {name: _value(axis, drawn[name]) for name, axis in sweep.search.items()}


def _distribution(axis: Axis) -> BaseDistribution:
    if not axis.scale:
        # Positions stand in for the choices, since Optuna takes no lists or dicts.
        return CategoricalDistribution(range(len(axis.values)))
    low, high = axis.values
    kind = IntDistribution if isinstance(low, int) else FloatDistribution
    return kind(low, high, log=axis.scale == "log")


def _value(axis: Axis, drawn: Any) -> Any:
    if not axis.scale:
        return axis.values[drawn]
    # Six digits keep the table and the command line readable.
    rounded = float(f"{drawn:.6g}") if isinstance(drawn, float) else drawn
    return min(max(rounded, axis.values[0]), axis.values[1])
