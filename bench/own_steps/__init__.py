"""Users' own training steps, each written once and run by pynet, PyTorch and JAX.

A contender is made from a case. Its `run(steps)` trains on the first `steps` batches, at most
`case.steps`, and returns the last loss. To profile one, without loading the peers:

    from bench.own_steps.cases import CASES
    from bench.own_steps.in_pynet import Fit

    contender = Fit(CASES["vae-small"]())
    contender.run(1000)
"""
