"""fairseq's side: the dictionary, .bin and .idx files, and the checks on them."""
