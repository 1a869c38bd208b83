# SPDX-License-Identifier: Apache-2.0
"""Each kind of parallelism must give the weights that one process gets."""

import copy

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.functional import mse_loss

WIDTH = 64
# A pipeline's activations are then too large to be buffered.
BATCH = 12_288


def shard_rows(model, mesh):
    for layer in [*model[::2], model]:
        fully_shard(layer, mesh=mesh)
    return model


def split_layers(model, mesh):
    plan = {"0": ColwiseParallel(), "2": RowwiseParallel(), "4": ColwiseParallel(), "6": RowwiseParallel()}
    return parallelize_module(model, mesh, plan)


def training(worker, kind):
    worker.init()
    torch.manual_seed(0)
    layers = [layer for _ in range(4) for layer in (nn.Linear(WIDTH, WIDTH), nn.Tanh())]
    model = nn.Sequential(*layers).to(worker.device, torch.float64)
    batches = torch.randn(2, 2, BATCH, WIDTH, dtype=torch.float64).to(worker.device)
    alone, rank, size = copy.deepcopy(model), worker.rank, worker.size
    compared, rows, schedule = alone, slice(rank, None, size), None

    if kind == "ddp":
        model = nn.parallel.DistributedDataParallel(model, bucket_cap_mb=0.05)
    elif kind == "fsdp":
        model = shard_rows(model, init_device_mesh(worker.device.type, [size]))
    elif kind == "tensor":
        model, rows = split_layers(model, init_device_mesh(worker.device.type, [size])), slice(None)
    elif kind == "fsdp-and-tensor":
        mesh = init_device_mesh(worker.device.type, (2, 2), mesh_dim_names=("data", "tensor"))
        model, rows = shard_rows(split_layers(model, mesh["tensor"]), mesh["data"]), slice(rank // 2, None, 2)
    else:
        model, compared = model[2 * rank : 2 * rank + 2], alone[2 * rank : 2 * rank + 2]
        schedule = Schedule1F1B(PipelineStage(model, rank, size, worker.device), 4, loss_fn=mse_loss)

    before = [parameter.detach().clone() for parameter in compared.parameters()]
    optimizers = [torch.optim.SGD(each.parameters(), lr=1, foreach=False) for each in (model, alone)]
    for inputs, targets in batches:
        mse_loss(alone(inputs), targets).backward()
        if schedule:
            schedule.step(*([inputs] if rank == 0 else []), target=targets if rank == size - 1 else None)
        else:
            mse_loss(model(inputs[rows].contiguous()), targets[rows]).backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()

    for parameter, expected, first in zip(model.parameters(), compared.parameters(), before, strict=True):
        whole = parameter.full_tensor() if isinstance(parameter, DTensor) else parameter
        torch.testing.assert_close(whole, expected, rtol=0, atol=1e-12)
        assert (expected - first).abs().max() > 1e-6
    dist.destroy_process_group()


@pytest.mark.parametrize(
    ("kind", "size"), [("ddp", 3), ("fsdp", 3), ("tensor", 2), ("fsdp-and-tensor", 4), ("pipeline", 4)]
)
def test_training(workers, kind, size):
    workers.run(training, size, kind)
