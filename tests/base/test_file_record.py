import pytest

from bart_prep.base.checksums import checksum_of
from bart_prep.base.manifest import DamagedFileError, FileRecord


@pytest.mark.parametrize("damaged", [b"abcdEfghij", b"abcdefg", b"abcdefghijk", b""])
def test_a_file_that_is_read_in_pieces_is_verified(tmp_path, damaged):
    path = tmp_path / "rows"
    path.write_bytes(b"abcdefghij")
    record = FileRecord("rows", 10, 0, checksum_of(path))
    assert list(record.read_pieces(tmp_path, 4)) == [b"abcd", b"efgh", b"ij"]
    path.write_bytes(damaged)
    with pytest.raises(DamagedFileError):
        list(record.read_pieces(tmp_path, 4))
