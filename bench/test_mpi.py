"""Times jobs of real ranks. As a program, it is one of them, and runs epochs when it is asked."""

import contextlib
import math
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import distributed

import pynet
from bench import keep_freed_memory
from bench.torch_peer import Torch
from bench.workloads import WORKLOADS

EPOCHS = 4  # for each request, so that passing it on takes no time to speak of
CONTENDERS = {
    "pynet": (2, "mpi"),
    "one rank": (1, "mpi"),
    "no strategy": (1, "plain"),
    "torch DDP": (2, "ddp"),
}


def pynet_epochs(job, strategy):
    pynet.set_num_threads(1)
    return lambda: job.model.fit(
        job.x, job.y, job.batch, EPOCHS, verbose=0, strategy=strategy
    ).history["loss"][-1]


class Network(torch.nn.Module):
    def __init__(self, peer):
        super().__init__()
        self.forward = peer.network
        for number, tensor in enumerate(peer.translator.parameters):
            self._parameters[str(number)] = tensor  # they are plain tensors, which setattr ignores


def ddp_epochs(job, rank, ranks, folder):
    torch.set_num_threads(1)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    distributed.init_process_group("gloo", f"file://{folder}/store", world_size=ranks, rank=rank)
    peer, orders = Torch(job), torch.Generator().manual_seed(0)
    network = torch.nn.parallel.DistributedDataParallel(Network(peer), gradient_as_bucket_view=True)

    def epochs():
        for _ in range(EPOCHS):
            for batch in torch.randperm(len(job.x), generator=orders).split(job.batch):
                rows = batch.chunk(ranks)[rank]
                peer.optimizer.zero_grad()
                loss = job.loss.torch(network(peer.x[rows]), peer.y[rows])
                loss.backward()
                peer.optimizer.step()
        return loss.item()

    return epochs, lambda: peer.translator.parameters[0].sum().item()


def serve(case, kind, folder):
    """For each line that rank 0 reads, train, and answer with the loss."""
    from mpi4py.MPI import COMM_WORLD as world

    keep_freed_memory()
    job = WORKLOADS[case]()
    if kind == "ddp":
        epochs, checksum = ddp_epochs(job, world.rank, world.size, folder)
    else:
        epochs = pynet_epochs(job, pynet.parallel.MPI() if kind == "mpi" else None)
        checksum = job.model.weights[0].array.sum
    while world.bcast(world.rank == 0 and sys.stdin.readline()):
        loss = epochs()
        assert len(set(world.allgather(checksum()))) == 1, "the ranks' weights have drifted apart"
        if world.rank == 0:
            print(loss, flush=True)


@contextlib.contextmanager
def started(ranks, *arguments):
    """Yield a function that has the ranks train, and returns their loss."""
    mpiexec = Path(sys.executable).with_name("mpiexec")
    command = [mpiexec, "-n", str(ranks), sys.executable, "-m", "bench.test_mpi", *arguments]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=Path(__file__).parents[1], **pipes) as job:

        def train():
            print(file=job.stdin, flush=True)
            return float(job.stdout.readline())

        yield train


@pytest.mark.parametrize("contender", CONTENDERS)
@pytest.mark.parametrize("case", ["mlp", "convnet"])
def test_mpi(measure, case, contender, tmp_path):
    """A training step on two ranks of one thread each."""
    ranks, kind = CONTENDERS[contender]
    with started(ranks, case, kind, tmp_path) as train:
        assert math.isfinite(measure(train, EPOCHS * WORKLOADS[case]().steps))


if __name__ == "__main__":
    serve(*sys.argv[1:])
