"""Defines the layer types. Each module here is found without being listed.

Arguments mean what they mean in `torch.nn`.
"""
