import io

import numpy as np
import onnxruntime
import pytest
import torch

import pynet
from bench.torch_peer import Torch
from bench.workloads import WORKLOADS

ROWS = ["1", "16", "256", "4096"]


class Peer(torch.nn.Module):
    """The job's network on channels-first images, which is how PyTorch's users export theirs."""

    def __init__(self, job):
        super().__init__()
        peer = Torch(job)
        self.network = peer.network
        for parameter in peer.translator.parameters:
            parameter.requires_grad_(False)

    def forward(self, x):
        return self.network(x.movedim(1, 3) if x.ndim == 4 else x)


def onnx_predictor(job, x):
    x, file = np.ascontiguousarray(np.moveaxis(x, -1, 1) if x.ndim == 4 else x), io.BytesIO()
    free_rows = {"input_names": ["x"], "dynamic_axes": {"x": {0: "rows"}}}
    torch.onnx.export(Peer(job), torch.from_numpy(x[:1]), file, dynamo=False, **free_rows)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = pynet.get_num_threads()
    session = onnxruntime.InferenceSession(file.getvalue(), options)
    return lambda: session.run(None, {"x": x})[0]


@pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning", "ignore:Exporting a model"
)
@pytest.mark.parametrize("contender", ["pynet", "onnxruntime"])
@pytest.mark.parametrize("rows", ROWS)
@pytest.mark.parametrize("case", [name for name in WORKLOADS if name != "words"])
def test_predict(measure, case, rows, contender):
    """One call of predict, by the number of rows."""
    job = WORKLOADS[case]()
    x = np.resize(job.x, (int(rows), *job.shape))
    predict = onnx_predictor(job, x) if contender != "pynet" else lambda: job.model.predict(x)
    np.testing.assert_allclose(measure(predict), job.model.predict(x), atol=1e-4)
