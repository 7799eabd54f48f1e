"""fairseq's data files, and the commands that write and check them."""
