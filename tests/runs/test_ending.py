"""Wherever a stop falls after training, a run trains no more, and is scored and exported once."""

import signal
from pathlib import Path

import keras
import numpy as np
import pytest

import tfrl
from tfrl.runs import training
from tfrl.runs.folder import RunFolder
from tfrl.runs.plan import Plan
from tfrl.serving import export

pytestmark = pytest.mark.quick

FLAGS = {"steps": 4096, "eval_interval": 128, "eval_episodes": 1, "final_episodes": 1}
FLAGS |= {"target_return": 1, "hidden_units": [8], "run_dir": "run", "export_dir": "models"}


def test_a_stop_at_each_stage_after_the_target(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder, scored, judge = RunFolder("run"), [], training.Run._score

    def stop_in(owner, name):
        def terminate(*_):
            assert signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL
            signal.raise_signal(signal.SIGTERM)

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt) as stop:
            patch.setattr(owner, name, terminate)
            if folder.config.exists():
                training.resume("run", verbose=False)
            else:
                training.train(Plan.make("a2c", FLAGS), verbose=False)
        assert stop.value.__notes__ == ["To go on: python -m apps.train --resume=run"]
        assert not list(tmp_path.rglob(".partial-*"))

    monkeypatch.setattr(training, "draw_curve", lambda *_: None)
    monkeypatch.setattr(training.Run, "_score", lambda *given: scored.append(1) or judge(*given))
    stop_in(training.Run, "_score")
    trained = keras.saving.load_model(folder.final).get_weights()
    stop_in(export, "save_signatures")
    # What SIGKILL would have left, and the export of another process, which must stay.
    Path(f"models/.partial-{folder.read_ending().export_id}x").mkdir()
    with monkeypatch.context() as patch, pytest.raises(OSError, match="Disk full"):
        Path("models/.partial-other").mkdir()
        patch.setattr(RunFolder, "write_result", fail)
        training.resume("run", verbose=False)
    Path("models/2").mkdir()

    result = training.resume("run", verbose=False)
    assert (result["steps"], result["export_path"]) == (128, str(tmp_path / "models/1"))
    assert sorted(path.name for path in Path("models").iterdir()) == [".partial-other", "1", "2"]
    assert (len(scored), len(folder.read_metrics())) == (1, 1)
    np.testing.assert_equal(keras.saving.load_model(folder.final).get_weights(), trained)


def fail(*_):
    raise OSError("Disk full")


def write_log(path, last_action=0.5, separator=","):
    rows = [(t % 5, 0.1 * t, 1, t // 10) for t in range(28)] + [
        (3, last_action, 1, 2),
        (4, 1, 1, 2),
    ]
    lines = [("observation", "action", "reward", "episode"), *rows]
    path.write_text("".join(separator.join(map(str, line)) + "\n" for line in lines))


def test_a_changed_log_is_refused_and_a_moved_one_is_followed(tmp_path, monkeypatch):
    (first := tmp_path / "first").mkdir()
    write_log(first / "log.csv")
    monkeypatch.setattr(training, "draw_curve", lambda *_: None)
    flags = {"dataset": f"{first}/log.csv", "run_dir": f"{first}/run", "steps": 8}
    flags |= {"export_dir": f"{first}/models", "estimate_updates": 0, "hidden_units": [4]}
    flags |= {"eval_interval": 4, "jit_compile": False}
    stop = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: signal.raise_signal(signal.SIGINT)
    )
    with pytest.raises(tfrl.Interrupted, match="at step 4"):
        training.train(Plan.make("bc", flags), [stop], verbose=False)

    second = first.rename(tmp_path / "second")
    write_log(second / "log.csv", last_action=0.6)
    config = (second / "run/config.json").read_text()
    with pytest.raises(tfrl.InputError, match=r"second/log\.csv holds other data"):
        training.resume(second / "run", verbose=False)
    (second / "log.csv").unlink()
    with pytest.raises(tfrl.InputError, match="give `dataset=PATH`"):
        training.resume(second / "run", verbose=False)
    assert (second / "run/config.json").read_text() == config

    write_log(tmp_path / "saved-again.tsv", separator="\t")
    paths = {"dataset": str(tmp_path / "saved-again.tsv")}
    result = training.resume(second / "run", verbose=False, flags=paths)
    assert (result["steps"], result["export_path"]) == (8, str(second / "models/1"))
    assert not first.exists()
    third = second.rename(tmp_path / "third")
    assert training.resume(third / "run")["export_path"] == str(third / "models/1")
