"""best.keras is saved seldom, and still ends as the best agent."""

import keras
import numpy as np
import pytest

import tfrl
from tfrl.runs import best, training
from tfrl.runs.best import BestAgent
from tfrl.runs.folder import RunFolder
from tfrl.runs.plan import Plan
from tfrl.serving.saved_policy import SavedPolicy

OBSERVATIONS = {"observation": np.random.default_rng(0).normal(size=(8, 4))}


def state_of(agent):
    return [variable.numpy() for variable in (*agent.variables, *agent.actor.optimizer.variables)]


@pytest.mark.parametrize(("returns", "epoch"), [([1, 5, 5, 2], 2), ([5, 5, 5, 5], 3)])
def test_the_last_of_the_best_is_kept_and_exported(returns, epoch, tmp_path, monkeypatch):
    states, outputs, saves = [], [], []
    record, save_whole = training.EpochRecorder.on_epoch_end, best.save_whole

    def rigged(recorder, epoch, logs):
        states.append(state_of(recorder.model))
        outputs.append(recorder.model.policy()(OBSERVATIONS)["probabilities"])
        record(recorder, epoch, logs | {"val_return": returns[epoch]})

    monkeypatch.setattr(training.EpochRecorder, "on_epoch_end", rigged)
    monkeypatch.setattr(best, "save_whole", lambda *given: saves.append(save_whole(*given)))
    monkeypatch.setattr(best, "_SECONDS_BETWEEN_SAVES", 1e6)
    monkeypatch.chdir(tmp_path)
    flags = {"steps": 512, "eval_interval": 128, "eval_episodes": 1, "final_episodes": 1}
    result = training.train(Plan.make("a2c", flags | {"hidden_units": [8]}), verbose=False)
    folder = RunFolder(result["run_dir"])
    np.testing.assert_equal(state_of(keras.saving.load_model(folder.best)), states[epoch])
    np.testing.assert_equal(state_of(keras.saving.load_model(folder.final)), states[-1])
    exported = SavedPolicy(result["export_path"])(OBSERVATIONS)["probabilities"]
    np.testing.assert_allclose(exported, outputs[epoch], atol=1e-6)
    assert len(saves) == 2
    assert not folder.unsaved_best.exists()


def test_what_a_killed_run_kept_is_saved_by_the_next_even_if_that_fails(tmp_path):
    killed, resumed = (tfrl.A2C(hidden_units=[8], seed=seed) for seed in (1, 2))
    for agent in (killed, resumed):
        agent.build("CartPole-v1")
    folder = RunFolder(tmp_path)
    BestAgent(killed, folder).keep()
    with pytest.raises(KeyError), BestAgent(resumed, folder).saved_afterwards():
        raise KeyError
    np.testing.assert_equal(state_of(keras.saving.load_model(folder.best)), state_of(killed))
