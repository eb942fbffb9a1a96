"""Times contenders in turns, so that a drift in the machine's speed reaches them all."""

import gc
import math
import time

from bench import SETTLING_SECONDS


def _seconds_a_step(contender, steps):
    start = time.perf_counter()
    loss = contender.run(steps)
    seconds = time.perf_counter() - start
    assert math.isfinite(loss)
    return seconds / steps


def steps_within(seconds, contender, most):
    """Warm a contender up, and return how many steps, up to `most`, it makes in that time."""
    contender.run(1)  # compiles
    steps = 1
    while (each := _seconds_a_step(contender, steps)) * steps < seconds / 4 and steps < most:
        steps = min(4 * steps, most)
    return min(math.ceil(seconds / each), most)


def race(contenders, most, rounds, seconds):
    """Map each contender to its least seconds a step, in turns of `seconds` or `most` steps."""
    counts = {contender: steps_within(seconds, contender, most) for contender in contenders}
    best = dict.fromkeys(contenders, math.inf)
    gc.collect()
    gc.freeze()  # or one library's collections would walk the others' objects
    for _ in range(rounds):
        for contender, steps in counts.items():
            time.sleep(SETTLING_SECONDS)
            contender.run(math.ceil(steps / 4))  # wakes this library's threads
            best[contender] = min(best[contender], _seconds_a_step(contender, steps))
    gc.unfreeze()
    return best


def fastest(contenders, most):
    """Return the winner of a short race."""
    seconds = race(contenders, most, rounds=2, seconds=0.04)
    return min(contenders, key=seconds.get)
