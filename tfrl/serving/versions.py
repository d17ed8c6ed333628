"""The folder of numbered versions that a model server watches."""

from pathlib import Path


def version_folders(base: Path) -> dict[int, Path]:
    """Each numbered subfolder of `base` by its number, oldest first. `007` is version 7."""
    if not base.is_dir():
        return {}
    numbered = (path for path in base.iterdir() if path.name.isascii() and path.name.isdigit())
    return dict(sorted((int(path.name), path) for path in numbered if path.is_dir()))
