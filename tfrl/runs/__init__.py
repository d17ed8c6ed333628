"""Whole runs: settings, the run folder, sweeps and plots."""
