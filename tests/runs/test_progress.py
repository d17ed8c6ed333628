from tfrl.runs.callbacks import ProgressDisplay


def test_a_pipe_gets_the_last_line_once(capsys):
    display = ProgressDisplay(100, {})
    display.on_epoch_end(0, {"steps": 100, "val_return": 5.0})
    display.on_train_end()
    assert capsys.readouterr().out.splitlines() == ["100/100 - val_return: 5"]


def test_a_pipe_gets_the_last_validation_however_soon_it_comes(capsys):
    display = ProgressDisplay(100, {})
    display.on_train_batch_end(0, {"steps": 100})
    display.on_epoch_end(0, {"steps": 100, "val_return": 5.0})
    display.on_train_end()
    assert capsys.readouterr().out.splitlines() == ["100/100", "100/100 - val_return: 5"]
