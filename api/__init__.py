"""Generate, check and drive chains of FPGAs that train CNNs."""
