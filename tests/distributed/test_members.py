"""As a script, this compiles training for all devices and prints the partitioned program."""

import os
import re
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import granjax
from granjax.distributed import collectives
from granjax.nn.training_loop import train_members
from granjax.nn.validation_split import select_validation_rows, split_rows

BATCH_SIZE, HIDDEN_SIZE = 72, 24


def train_ensemble(rows, member_count):
    x, _, weights = rows
    seed, options = np.ones(1, np.uint32), granjax.TrainingOptions(batch_size=BATCH_SIZE)
    rounded_count = collectives.round_up_to_devices(member_count) if member_count > 1 else 1
    split = split_rows(
        seed, *select_validation_rows(seed, jnp.arange(len(x)), weights, rounded_count, 10), weights
    )
    return train_members(seed, granjax.PooledNetwork(3, (HIDDEN_SIZE,)), *rows, split, options)


@pytest.mark.parametrize(
    ("member_count", "local_row_count"), [(3, BATCH_SIZE), (1, BATCH_SIZE // 4)]
)
def test_training_step_is_sharded_by_member_or_else_by_row(member_count, local_row_count):
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "4"}
    command = [sys.executable, __file__, str(member_count)]
    program = subprocess.check_output(command, env=environment, text=True)
    activation_pattern = re.compile(rf"f32\[(1,)?{local_row_count},{HIDDEN_SIZE}\]")
    steps = "".join(filter(activation_pattern.search, program.split("\n\n")))
    operations = set(re.findall(r" (all-[a-z-]+|collective-permute)\(", steps))
    assert steps and operations == (set() if member_count > 1 else {"all-reduce"})


if __name__ == "__main__":
    rows = np.ones((400, 10), np.float32), np.ones((400, 3), np.int8), np.ones(400, np.float32)
    with jax.set_mesh(collectives._create_mesh()), collectives.distributed_scope(True):
        lowered = jax.jit(train_ensemble, static_argnums=1).lower(
            collectives.put_on_devices(rows, axis=0), int(sys.argv[1])
        )
        print(lowered.compile().as_text())
