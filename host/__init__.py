"""Training: data, the scale policy and the devices that it drives."""
