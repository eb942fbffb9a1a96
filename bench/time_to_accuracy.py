"""Times examples/fashion_fast.py beside the same recipe in PyTorch.

python -m bench.time_to_accuracy [FOLDER]
"""

import math
import sys
import time

import torch
from torch import nn

import pynet
from bench import keep_freed_memory
from examples.fashion_fast import BATCH, EPOCHS, PEAK_RATE, WARMUP_SHARE, train


def scaled(images):
    return (images[:, None] / 90 - 0.8).contiguous(memory_format=torch.channels_last)


def train_in_torch(images, labels):
    network = nn.Sequential(
        *[nn.Conv2d(1, 16, 3, padding=1), nn.ReLU(True), nn.MaxPool2d(2)],
        *[nn.Conv2d(16, 32, 3, padding=1), nn.ReLU(True), nn.MaxPool2d(2)],
        *[nn.Flatten(), nn.Linear(7 * 7 * 32, 128), nn.ReLU(True), nn.Linear(128, 10)],
    ).to(memory_format=torch.channels_last)
    steps = EPOCHS * math.ceil(len(images) / BATCH)
    warmup = int(WARMUP_SHARE * steps)

    def share_of_peak(step):
        progress = (step - warmup) / (steps - warmup)
        return step / warmup if step < warmup else (1 + math.cos(math.pi * progress)) / 2

    optimizer = torch.optim.Adam(network.parameters(), PEAK_RATE, eps=1e-7, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, share_of_peak)
    for _ in range(EPOCHS):
        for rows in torch.randperm(len(images)).split(BATCH):
            optimizer.zero_grad()
            nn.functional.cross_entropy(network(scaled(images[rows])), labels[rows]).backward()
            optimizer.step()
            schedule.step()
    return network


def main():
    keep_freed_memory()
    training, (images, labels) = pynet.datasets.fashion_mnist.load_data(*sys.argv[1:])
    tensors = torch.tensor(training[0]), torch.tensor(training[1]).long()
    for seed in range(3):
        pynet.utils.set_random_seed(seed)
        torch.manual_seed(seed)
        start = time.perf_counter()
        model = train(*training)
        middle = time.perf_counter()
        network = train_in_torch(*tensors)
        end = time.perf_counter()
        with torch.inference_mode():
            theirs = (network(scaled(torch.tensor(images))).argmax(1).numpy() == labels).mean()
        ours = model.evaluate(images, labels, verbose=0)[1]
        print(f"pynet: {middle - start:.1f} s, {ours:.1%}.", end=" ")
        print(f"PyTorch: {end - middle:.1f} s, {theirs:.1%}.")


if __name__ == "__main__":
    main()
