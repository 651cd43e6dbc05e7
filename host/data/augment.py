"""Crops and flips images, as the seed decides."""

from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gradchain.host.data.samples import Samples


def augmented(batch: Samples, crop: int, flip: bool, seed: list[int]) -> Samples:
    """Acts as torchvision's RandomCrop(padding=crop) and RandomHorizontalFlip do, before normalisation."""
    random, images = np.random.RandomState(seed), batch.images
    count, height, width, _ = images.shape
    if crop:
        padded = np.pad(images, ((0, 0), (crop, crop), (crop, crop), (0, 0)))
        top, left = random.randint(2 * crop + 1, size=(2, count))
        windows = sliding_window_view(padded, (height, width), axis=(1, 2))
        images = np.moveaxis(windows[np.arange(count), top, left], 1, -1)
    if flip:
        images = np.where(random.randint(2, size=(count, 1, 1, 1)), images[:, :, ::-1], images)
    return replace(batch, images=images)
