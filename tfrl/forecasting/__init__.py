"""Forecasting a series, as a task for RDPG."""
