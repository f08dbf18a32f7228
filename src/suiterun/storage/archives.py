"""Zip and tar archives, which are unpacked whole and only ever inside their own folder."""

import lzma
import os
import tarfile
import tokenize
import zipfile
import zlib
from pathlib import Path

from suiterun import limits

#: What reading a damaged, encrypted or oddly compressed archive, or an array in one, can raise.
DAMAGE = (
    *(OSError, EOFError, ValueError, TypeError, LookupError, RuntimeError, OverflowError, MemoryError, SyntaxError),
    *(tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, tokenize.TokenError),
)
SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")


def unpack(archive: str, folder: Path, zipped: bool) -> None:
    if zipped:
        with zipfile.ZipFile(archive) as bundle:
            _check_members([(member.filename, member.file_size) for member in bundle.infolist()])
            bundle.extractall(folder)
    else:
        with tarfile.open(archive) as tar:
            _check_members([(member.name, member.size) for member in tar])
            _check_end(tar)
            if hasattr(tarfile, "data_filter"):
                tar.extraction_filter = tarfile.data_filter
            elif not all(member.isfile() or member.isdir() for member in tar):
                raise ValueError("this tar archive holds links, and unpacking those safely needs Python 3.11.4")
            for member in tar:
                tar.extract(member, folder, set_attrs=False)


def _check_members(members: list[tuple[str, int]]) -> None:
    for name, _ in members:
        if os.path.isabs(name) or ".." in Path(name).parts:
            raise ValueError(f"the archive's member '{name}' would land outside its folder")
    if sum(size for _, size in members) > limits.ARCHIVE_BYTES:
        raise ValueError(f"it unpacks to more than the limit of {limits.ARCHIVE_BYTES >> 30} GiB")


def _check_end(tar: tarfile.TarFile) -> None:
    """Reads a tar to its end, and so checks a compressed stream's sum. tarfile takes a damaged header for the end."""
    tar.fileobj.seek(tar.offset)
    if tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
        raise ValueError("the archive is cut short or damaged: it lacks its end marker")
    while rest := tar.fileobj.read(1 << 20):
        if rest.strip(b"\0"):
            raise ValueError("the archive is damaged, or is several joined: data follows its end marker")
