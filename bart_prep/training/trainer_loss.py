"""Makes a BART or an mBART of transformers return fairseq's loss, and compiles the parts that take the time.

The output layer and the loss are one function, so that the compiler never stores the logits in float32. They are the
largest tensor of a training. The layers are compiled one by one and not as a whole model: all layers of a side then
share their code, which takes a fraction of the time to compile.
"""

from typing import Any

import torch
from torch.nn.functional import cross_entropy, linear, pad

from bart_prep.base import report

_ALIGNMENT = 64  # a GPU multiplies matrices several times faster when their sizes are multiples of this


def make_model_return_loss(model: Any, label_smoothing: float, compile_options: dict[str, Any]) -> None:
    """Changes `model(**batch)` to return the sum of the batch's losses.

    With `compile_options` for `torch.compile`, it is compiled too.
    """

    def sum_losses(states: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        weight = model.lm_head.weight
        rows = len(weight)
        logits = linear(states, pad(weight, (0, 0, 0, -rows % _ALIGNMENT)))[:, :rows] + model.final_logits_bias
        # fairseq spreads the smoothing over the wrong tokens only, and PyTorch over all.
        return cross_entropy(
            logits.float(), labels, reduction="sum", label_smoothing=label_smoothing * rows / (rows - 1)
        )

    def forward(labels: torch.Tensor, **inputs: torch.Tensor) -> torch.Tensor:
        states = model.model(**inputs, use_cache=False).last_hidden_state
        return sum_losses(states.flatten(0, 1), labels.flatten())

    if compile_options:
        torch._dynamo.config.optimize_ddp = False  # it would cut each layer into pieces
        sum_losses = torch.compile(sum_losses, **compile_options)
        for layer in (*model.model.encoder.layers, *model.model.decoder.layers):
            layer.compile(**compile_options)
    model.forward = forward


def can_compile(options: dict[str, Any], device: torch.device) -> bool:
    """Tries `torch.compile` with these options on a tiny function, and warns if that fails on this machine."""
    try:
        torch.compile(torch.neg, **options)(torch.ones(2, device=device))
    except Exception as error:  # its class depends on what is missing, and on the version of PyTorch
        cause = str(error).partition("\n\n")[0]
        report.warn(f"Training without torch.compile, which needs a C compiler. It failed: {cause}")
        return False
    return True
