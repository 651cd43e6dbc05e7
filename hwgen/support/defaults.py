"""Holds the options' defaults. Nothing heavy is imported, so `--help` can show them at once."""

from typing import Final

BOARD: Final = "vc709"
PRECISION: Final = "auto"
BATCH_SIZE: Final = 32
NETWORK_GBPS: Final = 100  # between the hosts of replicas

DEVICE: Final = "emulator"
LR: Final = 0.01
MOMENTUM: Final = 0.9
LAG_WARMUP: Final = 2048
SCHEDULE: Final = "constant"
HOLDOUT: Final = 0.1
CHECKPOINT_MINUTES: Final = 5.0
TOLERANCE: Final = 0.1  # of `compare`
