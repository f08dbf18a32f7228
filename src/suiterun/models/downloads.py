"""Models from the Hugging Face hub and from the web."""

import hashlib
import os
import re
import shutil
from pathlib import Path
from urllib.parse import unquote, urlsplit

from suiterun.cache import Cache
from suiterun.errors import InputError
from suiterun.files import digest_of, safe_name
from suiterun.models import archives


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
        _check_hub_file(path, cache)
        commit = Path(path).parents[name.count("/")].name  # The weights must come from the model's own commit.
        for weights in read_model_facts(path, path, cache).external if name.endswith(".onnx") else ():
            beside = os.path.normpath(os.path.join(os.path.dirname(name), weights))
            _check_hub_file(hf_hub_download(repo, beside, revision=commit), cache)
    except InputError:
        raise
    except Exception as error:  # The client passes on whatever its HTTP library raises.
        raise InputError(f"cannot download {location}: {' '.join(str(error).split())}") from None
    return path


def from_web(url: str, sha256: str | None, cache: Cache) -> str:
    if not sha256:
        raise InputError(f"{url} needs a `sha256`")
    name = unquote(os.path.basename(urlsplit(url).path))
    archive = name.lower().endswith(archives.SUFFIXES)
    local = safe_name(Path(name).stem) + (".onnxtxt" if name.endswith(".onnxtxt") else ".onnx")

    def fill(folder: Path) -> None:
        import pooch

        pooch.get_logger().setLevel("WARNING")
        into = cache.new_folder() if archive else folder
        try:
            downloaded = pooch.retrieve(url, f"sha256:{sha256.lower()}", local, into)
            if archive:
                archives.unpack(downloaded, folder, zipped=name.lower().endswith(".zip"))
                shutil.rmtree(into)
        except archives.DAMAGE as error:
            raise InputError(f"cannot use {url}: {error}") from None

    folder = cache.folder(digest_of("download 2", sha256.lower(), name), fill)
    if not archive:
        return str(folder / local)
    visible = [item for item in folder.iterdir() if not item.name.startswith((".", "__MACOSX"))]
    return str(visible[0] if len(visible) == 1 and visible[0].is_dir() else folder)


def sha256_of(path: str, cache: Cache) -> str:
    return _checksum(path, "sha256", b"", cache)


def _checksum(path: str, algorithm: str, heading: bytes, cache: Cache) -> str:
    def compute() -> bytes:
        with open(path, "rb") as stream:
            return hashlib.file_digest(stream, lambda: hashlib.new(algorithm, heading)).hexdigest().encode()

    return cache.remember(path, algorithm, compute).decode()


def _check_hub_file(path: str, cache: Cache) -> None:
    """The hub's cache names each file by its hash: SHA-256 for large ones, and Git's for the others."""
    blob = os.path.realpath(path)
    name = os.path.basename(blob)
    if not re.fullmatch("[0-9a-f]{40}|[0-9a-f]{64}", name):
        return
    as_git = f"blob {os.path.getsize(blob)}\0".encode()
    if name != (sha256_of(blob, cache) if len(name) == 64 else _checksum(blob, "sha1", as_git, cache)):
        raise InputError(f"{path} has changed since it was downloaded; delete {blob} to fetch it again")
