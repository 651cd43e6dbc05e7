"""Trains a PyTorch model with a layer of our own on the emulator, and checks it against the reference."""

import softshrink  # noqa: F401  (It registers the layer.)
from torch import manual_seed, nn

import gradchain

manual_seed(0)
model = nn.Sequential(nn.Flatten(), nn.Linear(64, 24), nn.Softshrink(0.1), nn.Linear(24, 10))
design = gradchain.generate(model, input_shape=(1, 8, 8), max_dsp=48, out="design")
run = gradchain.train(design, data="digits", epochs=3, check_steps=8, out="run")
print(f"Test accuracy: {run.test_accuracy:.1%}")
