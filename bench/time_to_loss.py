"""Times examples/gpt.py beside the same recipe in PyTorch.

python -m bench.time_to_loss FILE
"""

import math
import sys
import time

import torch
from torch import nn
from torch.nn import functional as F

import pynet
from bench import keep_freed_memory
from examples import gpt
from examples.gpt import BATCH, CONTEXT, DEPTH, HEADS, LAST_RATE, PEAK_RATE, STEPS, WARMUP, WIDTH


def linear(inputs, outputs, deviation=0.02):
    layer = nn.Linear(inputs, outputs, bias=False)
    nn.init.normal_(layer.weight, std=deviation)
    return layer


def normalization():
    return nn.LayerNorm(WIDTH, bias=False)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        small = 0.02 / math.sqrt(2 * DEPTH)
        self.project = nn.Sequential(normalization(), linear(WIDTH, 3 * WIDTH))
        self.merge = linear(WIDTH, WIDTH, small)
        widen, narrow = linear(WIDTH, 4 * WIDTH), linear(4 * WIDTH, WIDTH, small)
        self.network = nn.Sequential(normalization(), widen, nn.GELU(), narrow)

    def forward(self, x):
        heads = self.project(x).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        y = F.scaled_dot_product_attention(*heads, is_causal=True)
        x = x + self.merge(y.transpose(1, 2).flatten(2))
        return x + self.network(x)


class GPT(nn.Module):
    def __init__(self, characters):
        super().__init__()
        self.characters = nn.Parameter(0.02 * torch.randn(characters, WIDTH))
        self.places = nn.Parameter(0.02 * torch.randn(CONTEXT, WIDTH))
        self.blocks = nn.Sequential(*(Block() for _ in range(DEPTH)), normalization())

    def forward(self, text, following):
        logits = self.blocks(F.embedding(text, self.characters) + self.places) @ self.characters.T
        return F.cross_entropy(logits.flatten(0, 1), following.flatten())


def share_of_peak(step):
    falling = (1 + math.cos(math.pi * (step - WARMUP) / (STEPS - WARMUP))) / 2
    floor = LAST_RATE / PEAK_RATE
    return step / WARMUP if step < WARMUP else floor + (1 - floor) * falling


def train_in_torch(numbers, characters):
    network, windows = GPT(characters), torch.tensor(numbers).unfold(0, CONTEXT + 1, 1)
    groups = [
        {"params": [x for x in network.parameters() if x.ndim == rank], "weight_decay": decay}
        for rank, decay in [(2, 0.1), (1, 0)]
    ]
    optimizer = torch.optim.AdamW(groups, PEAK_RATE, (0.9, 0.99), fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, share_of_peak)
    for rows in torch.randint(len(windows), (STEPS, BATCH)):
        optimizer.zero_grad()
        network(windows[rows, :-1], windows[rows, 1:]).backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1.0, foreach=True)
        optimizer.step()
        schedule.step()
    return network


def main(file):
    keep_freed_memory()
    torch.set_flush_denormal(True)
    pynet.utils.set_random_seed(0)
    torch.manual_seed(0)
    characters, training, validation = gpt.read(file)
    held = gpt.held_out(validation)
    start = time.perf_counter()
    model = gpt.train(training, len(characters))
    middle = time.perf_counter()
    network = train_in_torch(training, len(characters))
    end = time.perf_counter()
    with torch.inference_mode():
        theirs = network(*map(torch.tensor, held))
    print(f"pynet: {middle - start:.1f} s, {model.evaluate(*held, verbose=0):.3f}.", end=" ")
    print(f"PyTorch: {end - middle:.1f} s, {theirs:.3f}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
