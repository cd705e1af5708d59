"""What timm's MobileNet weights expect of the network that they go into, in plain Keras."""

import numpy as np
from keras import layers

IMAGENET_MEAN, IMAGENET_SD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
TIMM_NORM_EPSILON = 1e-5


def imagenet_rescaling() -> layers.Rescaling:
    """A layer that standardises RGB in 0 to 255 by ImageNet's mean and standard deviation."""
    scale, offset = 1 / (255 * IMAGENET_SD), -IMAGENET_MEAN / IMAGENET_SD
    return layers.Rescaling(scale.tolist(), offset.tolist())
