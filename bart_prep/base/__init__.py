"""What every layer uses: errors, settings, batches, threads, atomic outputs, progress."""
