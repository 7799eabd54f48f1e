"""The `make-dict` step."""

from collections.abc import Sequence
from pathlib import Path

from bart_prep.base import report
from bart_prep.base.errors import UsageError
from bart_prep.base.manifest import record_of
from bart_prep.base.output import Output
from bart_prep.base.paths import PathLike, Paths, as_list
from bart_prep.formats.dictionary import BUILT_IN, DUMMY_COUNT, Dictionary
from bart_prep.formats.id_mapping import IdMapping
from bart_prep.formats.language_tags import checked_languages, starts_with_mbart_pieces, tag_of
from bart_prep.tokenizer.kinds.loading import load_token_list


def make_dict(
    tokenizer: PathLike,
    output: PathLike,
    *,
    count: int | None = None,
    counts_from: Paths = (),
    languages: Sequence[str] = (),
    threads: int | None = None,
) -> Path:
    """Writes a tokenizer's dict.txt, with one dummy count or the frequencies in encoded data. Returns its path.

    Each of `languages` gets a tag, such as `[sv]`.
    """
    path = Path(output)
    if path.is_dir():
        raise UsageError(f"{path} is a folder. Name the file to write, as in {path / 'dict.txt'}.")
    if count is not None and as_list(counts_from):
        raise UsageError("Give --count or --counts-from, not both.")
    source, token_list = load_token_list(tokenizer)
    mapping = IdMapping(token_list, languages)
    dictionary = mapping.dictionary(DUMMY_COUNT if count is None else count)
    if as_list(counts_from):
        from bart_prep.dataset.preprocess.frequencies import frequencies

        dictionary = Dictionary(mapping.symbols, frequencies(counts_from, mapping.symbols, threads))
    write_dictionary(dictionary, path, [source])
    report.say(
        f"Wrote {path}: {len(dictionary):,} symbols with fairseq's own four, and <mask> at id {mapping.mask_id}."
    )
    if languages:
        ids = (f"{tag_of(language)} {mapping.tags[language]}" for language in checked_languages(languages))
        report.say(f"The tags' ids: {', '.join(ids)}.")
    elif not mapping.tags and starts_with_mbart_pieces(mapping.symbols[len(BUILT_IN) :]):
        report.warn(
            "This is the vocabulary of XLM-R and mBART, with <mask> where XLM-R has it. For mBART, name a language, "
            "as in --languages en_XX, or fairseq will give every tag a wrong id."
        )
    if not mapping.same_ids:
        report.say(
            "fairseq's ids differ from the tokenizer's, since fairseq puts <s> <pad> </s> <unk> at 0 to 3 and leaves "
            "no gaps. bart-prep maps between the two, and export-hf makes them agree again."
        )
    return path


def write_dictionary(dictionary: Dictionary, path: Path, inputs: Sequence[Path]) -> None:
    """Leaves the file alone if it has this content already."""
    output, content = Output.single(path), dictionary.to_bytes()
    if output.current({}, inputs) and path.read_bytes() == content:
        return
    with output.writing(inputs) as draft:
        draft.write(path.name, content)
        draft.commit({}, [record_of(one, path.parent) for one in inputs], {"symbols": len(dictionary)})
