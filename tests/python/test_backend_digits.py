"""A small network learns scikit-learn's digits as well through the back end as through eager PyTorch."""

import json

SCRIPT = """
import json
import torch
import torch.distributed as dist
import torch.nn.functional as F
from convjit.torch import _log
from sklearn.datasets import load_digits
from torch import nn
from torch.distributed.fsdp import fully_shard

WAYS = {
    "alone": lambda model: model,
    "ddp": nn.parallel.DistributedDataParallel,
    "fsdp": lambda model: fully_shard(model, mesh=dist.init_device_mesh("cpu", (2,))),
}


class Body(nn.Sequential):
    def forward(self, x):  # Behind DDP's graph break, Dynamo would skip a forward of PyTorch's own.
        return super().forward(x)


def accuracy(rank, way, compiled):
    torch._dynamo.reset()
    _log._print_once.cache_clear()
    torch.manual_seed(0)
    digits = load_digits()
    images, labels = torch.tensor(digits.images[:, None] / 16).float(), torch.tensor(digits.target)
    stage = lambda *sizes: nn.Sequential(nn.Conv2d(*sizes, padding=1), nn.BatchNorm2d(sizes[1]), nn.ReLU())
    body = Body(stage(1, 16, 3, 1), stage(16, 16, 3, 2), nn.Conv2d(16, 10, 4), nn.Flatten())
    model = WAYS[way](nn.Sequential(body))
    if compiled:
        (model if way == "ddp" else body).compile(backend="convjit")
    optimiser = torch.optim.SGD(model.parameters(), 0.05, 0.9)
    for _ in range(100):
        batch = torch.randint(1400, (2, 32))[rank]
        optimiser.zero_grad()
        F.cross_entropy(model(images[batch]), labels[batch]).backward()
        optimiser.step()
    with torch.no_grad(), torch.compiler.set_stance("force_eager"):
        return (model.eval()(images[1400:]).argmax(1) == labels[1400:]).float().mean().item()


def work(rank):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", store=dist.FileStore("store", 2), rank=rank, world_size=2)
    found = {way: [accuracy(rank, way, compiled) for compiled in (False, True)] for way in WAYS}
    if rank == 0:
        print(json.dumps(found))
    dist.destroy_process_group()


if __name__ == "__main__":
    torch.multiprocessing.spawn(work, nprocs=2)
"""


def test_alone_and_on_two_ranks_of_ddp_and_of_fsdp(python):
    done = python(SCRIPT)
    for way, (eager, compiled) in json.loads(done.stdout).items():
        assert eager > 0.9 and abs(compiled - eager) < 0.02, way
    assert done.stderr.count("bias=gradient") == 2 * 3 * 3, "on each rank, in each way, for each layer"
