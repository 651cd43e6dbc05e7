"""Lets a run be stopped and resumed, with its folder, its checkpoint and the signals."""

CHECKPOINT_FILE = "checkpoint.safetensors"
