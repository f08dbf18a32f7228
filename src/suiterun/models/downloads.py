"""Models from the Hugging Face hub and from the web."""

import os
import re
import shutil
import tarfile
import zipfile
from pathlib import Path
from urllib.parse import unquote, urlsplit

from suiterun import limits
from suiterun.cache import Cache
from suiterun.errors import InputError
from suiterun.files import digest_of, safe_name

_TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")


def from_hub(location: str, cache: Cache) -> str:
    """The hub's own client keeps these files, in its own cache."""
    found = re.fullmatch(r"hf://([^/@]+/[^/@]+)(?:@([^/]+))?/(.+)", location)
    if not found:
        raise InputError(f"{location} is not of the form hf://owner/repo[@revision]/file")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import hf_hub_download

    from suiterun.models.facts import read_model_facts

    repo, revision, name = found[1], found[2] and unquote(found[2]), found[3]
    try:
        path: str = hf_hub_download(repo, name, revision=revision)
        commit = Path(path).parents[name.count("/")].name  # The weights must come from the model's own commit.
        for weights in read_model_facts(path, path, cache).external if name.endswith(".onnx") else ():
            hf_hub_download(repo, os.path.normpath(os.path.join(os.path.dirname(name), weights)), revision=commit)
    except InputError:
        raise
    except Exception as error:  # The client passes on whatever its HTTP library raises.
        raise InputError(f"cannot download {location}: {' '.join(str(error).split())}") from None
    return path


def from_web(url: str, sha256: str | None, cache: Cache) -> str:
    if not sha256:
        raise InputError(f"{url} needs a `sha256`")
    name = unquote(os.path.basename(urlsplit(url).path))
    archive = name.endswith((*_TAR_SUFFIXES, ".zip"))
    local = safe_name(Path(name).stem) + (".onnxtxt" if name.endswith(".onnxtxt") else ".onnx")

    def fill(folder: Path) -> None:
        import pooch

        pooch.get_logger().setLevel("WARNING")
        into = cache.new_folder() if archive else folder
        try:
            downloaded = pooch.retrieve(url, f"sha256:{sha256.lower()}", local, into)
            if archive:
                _unpack(downloaded, folder, zipped=name.endswith(".zip"))
                shutil.rmtree(into)
        except (OSError, ValueError, EOFError, tarfile.TarError, zipfile.BadZipFile) as error:
            raise InputError(f"cannot use {url}: {error}") from None

    folder = cache.folder(digest_of("download", sha256.lower(), name), fill)
    if not archive:
        return str(folder / local)
    visible = [item for item in folder.iterdir() if not item.name.startswith((".", "__MACOSX"))]
    return str(visible[0] if len(visible) == 1 and visible[0].is_dir() else folder)


def _unpack(archive: str, folder: Path, zipped: bool) -> None:
    def check(members: list[tuple[str, int]]) -> None:
        for name, _ in members:
            if os.path.isabs(name) or ".." in Path(name).parts:
                raise ValueError(f"the archive's member '{name}' would land outside its folder")
        if sum(size for _, size in members) > limits.ARCHIVE_BYTES:
            raise ValueError(f"it unpacks to more than the limit of {limits.ARCHIVE_BYTES >> 30} GiB")

    if zipped:
        with zipfile.ZipFile(archive) as bundle:
            check([(member.filename, member.file_size) for member in bundle.infolist()])
            bundle.extractall(folder)
    elif not hasattr(tarfile, "data_filter"):
        raise ValueError("unpacking a tar archive safely needs Python 3.11.4 or later")
    else:
        with tarfile.open(archive) as tar:
            check([(member.name, member.size) for member in tar])
            tar.extractall(folder, filter="data")
