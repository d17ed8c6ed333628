"""Environments that Python steps: in this process, in subprocesses, in EnvPool or on Ray."""
