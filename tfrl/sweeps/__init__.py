"""Many runs at once: seeds, grids and searches on Ray Tune, and comparisons of the results."""
