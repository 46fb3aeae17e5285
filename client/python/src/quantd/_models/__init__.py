"""Runs a transformers model, one block at a time, to calibrate it and to evaluate it.

The plan, the solver and the files are the engine's. Only this folder needs transformers.
"""
