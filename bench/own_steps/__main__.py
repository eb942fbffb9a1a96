"""Prints Markdown tables of the microseconds that users' own steps take, beside the peers'."""

import argparse

import torch

import pynet
from bench import keep_freed_memory
from bench.own_steps.cases import CASES
from bench.own_steps.contenders import OURS, PEERS
from bench.own_steps.default_step import NETWORKS, Classifier, written_out
from bench.own_steps.timing import race


def _row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def _heading(*cells):
    print("", f"| {' | '.join(cells)} |", "|---" * len(cells) + "|", sep="\n")


def _figures(seconds, ratios):
    times = (f"{s * 1e6:,.{1 if s < 1e-4 else 0}f}" for s in seconds)
    return *times, *(f"{ratio:.2f}×" for ratio in ratios)


def own_steps(names, **turns):
    """Print a row for each case."""
    ratios = [f"{peer} / {way}" for way in ("fit", "function") for peer in ("faster peer", "torch")]
    _heading("µs a step", *OURS, *PEERS, *ratios, "torch / undecorated", "peers' settings")
    for name in names:
        groups = [[make(CASES[name]())] for make in OURS.values()]
        groups += [finalists(case := CASES[name]()) for finalists in PEERS.values()]
        times = race([each for group in groups for each in group], case.steps, **turns)
        winners = [min(group, key=times.get) for group in groups]
        seconds = fit, function, undecorated, eager, jitted = [times[each] for each in winners]
        ratios = [peer / ours for ours in (fit, function) for peer in (min(eager, jitted), eager)]
        settings = "; ".join(peer.settings for peer in winners[len(OURS) :])
        _row(name, *_figures(seconds, [*ratios, eager / undecorated]), settings)


def default_steps(names, **turns):
    """Print a row for each network that is trained by the default step."""
    _heading("µs a step", "built in", "written out", "written out / built in")
    for name in names:
        contenders = [make(job := NETWORKS[name]()) for make in (Classifier, written_out)]
        seconds = built_in, own = race(contenders, job.steps, **turns).values()
        _row(name, *_figures(seconds, [own / built_in]))


def main():
    """Measure the cases that the command line selects."""
    parser = argparse.ArgumentParser("python -m bench.own_steps", description=__doc__)
    parser.add_argument("names", nargs="*", help="cases or words in them: vae-small, gan, large")
    parser.add_argument("--rounds", type=int, default=4, help="turns, of which the best counts")
    parser.add_argument("--seconds", type=float, default=0.1, help="the length of a turn")
    options = parser.parse_args()
    words = {name: {name, *name.split("-")} for name in CASES | NETWORKS}
    if unknown := set(options.names).difference(*words.values()):
        parser.error(f"no case matches {', '.join(unknown)}. The cases are {', '.join(words)}")
    keep_freed_memory()
    torch.set_num_threads(pynet.get_num_threads())
    for table, cases in (own_steps, CASES), (default_steps, NETWORKS):
        if names := [n for n in cases if not options.names or words[n] & set(options.names)]:
            table(names, rounds=options.rounds, seconds=options.seconds)


if __name__ == "__main__":
    main()
