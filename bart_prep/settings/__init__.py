"""Each command's settings. A field `vocab_size` is the flag `--vocab-size` and the config key `vocab_size`."""
