"""A user's own Flax module, which the pickles in format_2/ refer to by this import path."""

import flax.linen as nn


class GatedNetwork(nn.Module):
    label_count: int

    @nn.compact
    def __call__(self, x):
        return nn.Dense(self.label_count)(nn.Dense(8)(x) * nn.sigmoid(nn.Dense(8)(x)))
