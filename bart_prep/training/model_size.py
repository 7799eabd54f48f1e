"""How large a model is: its parameters, and an estimate of the memory that a GPU needs to train it.

The estimate is for half precision without compiling. The benchmark group `gpu` compares it with the measured peak.
"""

from dataclasses import dataclass

from bart_prep.model import architecture

# A weight, its gradient and Adam's two averages in float32, a copy in half precision, and the gradient that is sent.
_BYTES_PER_PARAMETER = 22
_BYTES_PER_LOGIT = 12  # the logit, its log probability and their gradients are not all there at once
# What a layer keeps of each token for the backward pass, for each unit of its width and of its feed-forward width.
_BYTES_PER_UNIT = 35
_BYTES_PER_INNER_UNIT = 4


@dataclass(frozen=True)
class ModelSize:
    """The size of a BART or an mBART."""

    parameters: int
    bytes_per_token: int  # of one batch
    width_times_layers: int

    @classmethod
    def of(cls, options: architecture.Options, embeddings: int) -> "ModelSize | None":
        """Returns the size of the model with so many tokens in its vocabulary, or None for another architecture."""
        if architecture.why_unsupported(options):
            return None
        width = options["encoder_embed_dim"]
        norm = 2 * width
        attention = 4 * width * (width + 1)
        parameters = embeddings * width
        bytes_per_token = embeddings * _BYTES_PER_LOGIT
        for side, positions, attentions in zip(architecture.SIDES, architecture.POSITIONS, (1, 2), strict=True):
            inner = options[f"{side}_ffn_embed_dim"]
            layers = options[f"{side}_layers"]
            layer = attentions * (attention + norm) + 2 * width * inner + inner + width + norm
            parameters += (options[positions] + 2) * width + layers * layer
            parameters += 2 * norm if architecture.is_pre_norm(options) else norm
            bytes_per_token += layers * (width * _BYTES_PER_UNIT + inner * _BYTES_PER_INNER_UNIT)
        return cls(parameters, bytes_per_token, width * (options["encoder_layers"] + options["decoder_layers"]))

    def bytes_to_train(self, batch_tokens: int) -> int:
        """Returns the estimated peak of a GPU's memory, with batches of so many tokens."""
        return self.parameters * _BYTES_PER_PARAMETER + batch_tokens * self.bytes_per_token
