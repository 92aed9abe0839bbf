"""The entropies, the ELM and the network in PyTorch, on a GPU if it has one.

Each takes NumPy arrays, as granjax does, and returns once the device has finished.
"""

from typing import Any

import numpy as np
import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
_RADIUS = 0.150001  # 1 - xi, with granjax's tolerance
_ELM_BLOCK_ROWS = 2**17 if DEVICE == "cuda" else 2**12
_BATCH_SIZE, _LEARNING_RATE, _WEIGHT_DECAY_PER_EPOCH = 256, 0.02, 0.04


def _to_tensor(x: np.ndarray) -> Any:
    return torch.as_tensor(x, dtype=torch.float32, device=DEVICE)


def compute_entropies_and_gse(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Computes the equivalent of `covering_entropy`, and `gse_matrix` of the result."""
    columns = _to_tensor(x).T.contiguous().sort().values
    start = torch.searchsorted(columns, columns - _RADIUS, out_int32=True)
    stop = torch.searchsorted(columns, columns + _RADIUS, out_int32=True, right=True)
    is_distinct = (start + stop).diff(prepend=torch.full_like(start[:, :1], -1)) > 0
    p = (stop - start) / len(x)
    entropies = -(is_distinct * p * p.log2()).sum(dim=1)
    a, b = entropies[:, None], entropies
    gse = (1 + torch.minimum(a, b)) / (1 + torch.maximum(a, b))
    return entropies.cpu().numpy(), gse.cpu().numpy()


def solve_elm_decoder(x: np.ndarray, weights: np.ndarray, biases: np.ndarray) -> np.ndarray:
    """Returns the `[units, d]` least-squares map from these step units back to `x`."""
    kernel, offset = _to_tensor(weights), _to_tensor(biases)
    gram, cross = _to_tensor(np.zeros((len(biases),) * 2)), torch.zeros_like(kernel.T)
    for rows in _to_tensor(x).split(_ELM_BLOCK_ROWS):
        hidden = torch.addmm(offset, rows, kernel).ge_(0)
        gram.addmm_(hidden.T, hidden)
        cross.addmm_(hidden.T, rows)
    return (torch.linalg.pinv(gram.double(), hermitian=True) @ cross.double()).cpu().numpy()


def train_network(x: np.ndarray, y: np.ndarray, epochs: int) -> Any:
    """Trains the equivalent of a default `PooledNetwork`, without weight averaging."""
    torch.manual_seed(0)
    nn, rows, labels = torch.nn, _to_tensor(x), _to_tensor(y)
    hidden = nn.Dropout(0.1), nn.Linear(x.shape[1], 128), nn.ReLU(), nn.Dropout(0.2)
    network = nn.Sequential(*hidden, nn.Linear(128, y.shape[1])).to(DEVICE)
    batches = torch.randperm(len(x), device=DEVICE).split(_BATCH_SIZE)
    decay = _WEIGHT_DECAY_PER_EPOCH / (_LEARNING_RATE * len(batches))
    optimizer = torch.optim.AdamW(
        network.parameters(), _LEARNING_RATE, (0.8, 0.99), 2e-4, decay, fused=True
    )
    for batch in batches * epochs:
        loss = nn.functional.binary_cross_entropy_with_logits(network(rows[batch]), labels[batch])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return network.cpu().eval()
