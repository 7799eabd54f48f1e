"""datatrove's exact deduplication, in its three stages. Usage: datatrove_dedup.py TASKS JSONL_FOLDER OUT"""

import sys

from datatrove.data import Document
from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.dedup.exact_dedup import (
    ExactDedupConfig,
    ExactDedupFilter,
    ExactDedupSignature,
    ExactFindDedups,
)
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.writers import JsonlWriter


def content(document: Document) -> bytes:
    return document.text.encode()


if __name__ == "__main__":
    tasks, corpus, out = int(sys.argv[1]), sys.argv[2], sys.argv[3]
    config = ExactDedupConfig(content_getter=content)
    stages = [
        [JsonlReader(corpus), ExactDedupSignature(f"{out}/signatures", config, finder_workers=tasks)],
        # Its default reads five signatures at a time.
        [ExactFindDedups(f"{out}/signatures", f"{out}/duplicates", config, lines_to_buffer=10_000)],
        [
            JsonlReader(corpus, add_file_path=False),
            ExactDedupFilter(f"{out}/duplicates", config),
            JsonlWriter(f"{out}/kept", compression=None),
        ],
    ]
    for number, stage in enumerate(stages):
        LocalPipelineExecutor(stage, tasks=tasks, logging_dir=f"{out}/logs/{number}", start_method="fork").run()
