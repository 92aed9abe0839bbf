"""The BERT encoder as a Flax module, for inference with pretrained weights."""

import functools
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp

# By the names in Hugging Face's `config.json`.
ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "gelu": lambda x: 0.5 * x * (1 + jax.lax.erf(x * 2**-0.5)),
    "gelu_new": jax.nn.gelu,
    "gelu_pytorch_tanh": jax.nn.gelu,
    "relu": jax.nn.relu,
}

# A model that was fitted on one device must get the same embeddings on another.
_Dense = functools.partial(nn.Dense, precision="highest")


class Bert(nn.Module):
    """A transformer encoder with learned positions and layer normalization after each residual.

    RoBERTa, XLM-RoBERTa and DistilBERT have the same layers. A row may hold several texts, which
    do not attend to each other, so that batches need almost no padding.

    References:
      Devlin, Chang, Lee and Toutanova (2019).
    """

    vocabulary_size: int
    position_count: int
    hidden_size: int
    intermediate_size: int
    layer_count: int
    head_count: int
    activation: str = "gelu"
    epsilon: float = 1e-12

    @nn.compact
    def __call__(
        self, token_ids: jax.Array, positions: jax.Array, segment_ids: jax.Array
    ) -> jax.Array:
        """Encodes tokens in the context of the others with the same segment id in their row.

        Args:
          token_ids, positions, segment_ids: `[rows, length]` integers each.

        Returns:
          `[rows, length, hidden_size]` hidden states of the last layer.
        """
        size = self.hidden_size
        layer_norm = functools.partial(nn.LayerNorm, self.epsilon, use_fast_variance=False)
        x = nn.Embed(self.vocabulary_size, size, name="tokens")(token_ids.ravel())
        x += nn.Embed(self.position_count, size, name="positions")(positions.ravel())
        x = layer_norm(name="embedding_norm")(x)
        mask = segment_ids[:, None, :, None] == segment_ids[:, None, None, :]
        for index in range(self.layer_count):
            query, key, value = (
                _Dense(size, name=f"{name}_{index}")(x)
                .reshape(*token_ids.shape, self.head_count, -1)
                .swapaxes(1, 2)
                for name in ("query", "key", "value")
            )
            scores = jnp.matmul(query, key.mT, precision="highest") * query.shape[-1] ** -0.5
            attention = jax.nn.softmax(jnp.where(mask, scores, jnp.finfo(scores.dtype).min))
            context = jnp.matmul(attention, value, precision="highest").swapaxes(1, 2)
            x += _Dense(size, name=f"attention_output_{index}")(context.reshape(-1, size))
            x = layer_norm(name=f"attention_norm_{index}")(x)
            hidden = _Dense(self.intermediate_size, name=f"intermediate_{index}")(x)
            x += _Dense(size, name=f"output_{index}")(ACTIVATIONS[self.activation](hidden))
            x = layer_norm(name=f"output_norm_{index}")(x)
        return x.reshape(*token_ids.shape, size)
