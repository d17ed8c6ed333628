import pytest

from tfrl.runs.folder import RunFolder
from tfrl.runs.plan import Plan


@pytest.fixture
def write_run():
    """Writes the folder of a run planned for 4,000 steps, with a validation each 1,000."""

    def write(path, curve, score=0.0, algo="a2c", exported="best", **flags):
        folder = RunFolder(path)
        folder.write_plan(Plan.make(algo, {"steps": 4000, **flags}))
        rows = [
            {"epoch": epoch, "steps": 1000 * (epoch + 1), "val_return": value}
            for epoch, value in enumerate(curve)
        ]
        folder.write_metrics(rows)
        if score is not None:
            result = {"steps": rows[-1]["steps"], "mean_return": score, "exported": exported}
            folder.write_result(result)
        return path

    return write
