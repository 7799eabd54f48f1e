"""Makes `python -m bart_prep` the same as the `bart-prep` command."""

from bart_prep.cli import main

main()
