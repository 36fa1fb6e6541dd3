"""Fits y = 3a - 2b + 1 with DistributedDataParallel. Each rank sees other data."""

import os

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel


def main() -> None:
    on_gpu = torch.cuda.is_available()
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if on_gpu else torch.device("cpu")
    dist.init_process_group("nccl" if on_gpu else "gloo")
    torch.manual_seed(dist.get_rank())
    layer = torch.nn.Linear(2, 1, device=device)
    model = DistributedDataParallel(layer)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(60):
        x = torch.randn(64, 2, device=device)
        y = 3 * x[:, :1] - 2 * x[:, 1:] + 1
        optimizer.zero_grad()
        torch.autograd.backward(torch.nn.functional.mse_loss(model(x), y))
        optimizer.step()
    a, b = layer.weight[0].tolist()
    fit = f"y = {a:.2f}a {b:+.2f}b {layer.bias.item():+.2f}"
    # In one write, since torchrun's workers share a stdout.
    print(f"rank {dist.get_rank()} of {dist.get_world_size()} on {os.environ['GANGWAY_EXECUTOR']}: {fit}\n", end="")
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
