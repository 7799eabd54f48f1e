"""The settings of the commands, in groups that check their own values.

A field `vocab_size` is also the flag `--vocab-size`, the config key `vocab_size`, and a key in manifests. So a field's
name is part of the interface and of the stored formats.
"""
