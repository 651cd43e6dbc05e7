"""What lets a run be stopped and resumed: its folder, its checkpoint and the signals."""

CHECKPOINT_FILE = "checkpoint.safetensors"
