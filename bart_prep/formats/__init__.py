"""fairseq's files: the dictionary, its ids, .bin and .idx, and the folders that hold them."""
