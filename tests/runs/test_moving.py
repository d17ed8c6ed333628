import pytest

from tfrl.runs.folder import follow

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(
    ("now", "existing", "path", "expected"),
    [
        pytest.param("b/runs/1", [], "a/log.csv", "b/log.csv", id="the project was renamed"),
        pytest.param("x/y/b/runs/1", [], "a/models/m", "x/y/b/models/m", id="or moved deeper"),
        pytest.param("b/runs/1", [], "data/log.csv", "data/log.csv", id="the log was outside"),
        pytest.param("b/runs/1", ["a/log", "b/log"], "a/log", "b/log", id="it was copied"),
        pytest.param("b/runs/1", ["a/log"], "a/log", "a/log", id="or copied without its log"),
        pytest.param("a/old/runs/1", [], "a/models", "a/models", id="the run alone moved"),
        pytest.param("b/2", ["a/runs/1"], "a/runs/1/models", "b/2/models", id="a path inside it"),
    ],
)
def test_a_path_goes_along_with_what_held_it(now, existing, path, expected, tmp_path):
    for name in (now, *existing):
        (tmp_path / name).mkdir(parents=True)
    found = follow(str(tmp_path / path), tmp_path / "a/runs/1", tmp_path / now)
    assert found == str(tmp_path / expected)


def test_a_minari_id_is_no_path(tmp_path):
    assert follow("mine/log-v0", tmp_path / "a", tmp_path / "b") == "mine/log-v0"
