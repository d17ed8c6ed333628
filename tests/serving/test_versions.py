from tfrl.serving.versions import version_folders


def test_versions_are_numbered_folders_in_numeric_order(tmp_path):
    for name in ["10", "9", "007", ".partial-3", "-1", "1.5", "best", "\N{SUPERSCRIPT TWO}"]:
        (tmp_path / name).mkdir()
    (tmp_path / "11").touch()
    assert list(version_folders(tmp_path)) == [7, 9, 10]
    assert version_folders(tmp_path)[7] == tmp_path / "007"


def test_a_missing_folder_has_no_versions(tmp_path):
    assert version_folders(tmp_path / "missing") == {}
