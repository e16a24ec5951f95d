"""One ONNX graph under onnxruntime."""

import logging

import numpy as np
import onnxruntime
import torch

from tiny_audio import hub
from tiny_audio.errors import UserError

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"

logger = logging.getLogger(__name__)


class Graph:
    """The file `name` of a hub repository or a folder. With `insist`, falling back from CUDA is an error."""

    def __init__(self, model: str, name: str, device: torch.device, insist: bool = False) -> None:
        path = hub.fetch(model, [name]) / name
        if not path.is_file():
            raise UserError(f"{model} has no {name}. Name a hub repository or a folder that holds it.")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        options.log_severity_level = 3
        # Every clip has a new length, for which cuDNN would otherwise time all of its algorithms.
        tuning = {"device_id": device.index or 0, "cudnn_conv_algo_search": "HEURISTIC", "use_tf32": 0}
        providers = [(CUDA, tuning), CPU] if device.type == "cuda" else [CPU]
        try:
            self.session = onnxruntime.InferenceSession(path, options, providers)
        except Exception as error:  # onnxruntime's errors share no other base class.
            raise UserError(f"Cannot load {path}: {str(error).splitlines()[0]} Download it again.") from None
        # Only the session knows: onnxruntime lists CUDA as available even where its libraries fail to load.
        provider = self.session.get_providers()[0]
        logger.info("%s runs on %s", name, provider)
        if device.type == "cuda" and provider != CUDA:
            problem = "onnxruntime could not start CUDA. Install an onnxruntime-gpu built for torch's CUDA version"
            if insist:
                raise UserError(f"device={device} was asked for, but {problem}, or use device=cpu.")
            logger.warning("%s.", problem)

    def __call__(self, *inputs: np.ndarray) -> np.ndarray:
        """The first output. Inputs are bound by position, as upstream binds them."""
        names = [declared.name for declared in self.session.get_inputs()]
        return self.session.run(None, dict(zip(names, inputs, strict=True)))[0]
