from bart_prep.tokenizer.kinds.pieces_as_json import NEVER_CHOSEN, spec_of

__all__ = ["NEVER_CHOSEN", "spec_of"]
