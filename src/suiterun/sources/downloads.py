"""Downloads models and archives, from the Hugging Face hub or from the web."""

import os
import re
import shutil
from pathlib import Path
from urllib.parse import unquote, urlsplit

from suiterun.errors import InputError
from suiterun.graph.opening import read_model_facts
from suiterun.redaction import masked
from suiterun.storage import archives
from suiterun.storage.cache import Cache
from suiterun.storage.files import digest_of, safe_name

# Two kinds of revision hold slashes; any other needs them written as %2F.
_ADDRESS = re.compile(r"hf://([^/@]+/[^/@]+)(?:@((?>refs/pr/\d+(?![^/])|refs/convert/[^/]+|[^/]+)))?/(.+)")
SCHEMES = ("https://", "http://")


class _NoSuchFile(InputError):
    pass


def if_present(location: str, cache: Cache) -> str | None:
    try:
        return from_hub(location, cache)
    except _NoSuchFile:
        return None


def from_hub(location: str, cache: Cache) -> str:
    """Downloads a file with the hub's own client, which keeps it in its own cache."""
    found = _ADDRESS.fullmatch(location)
    if not found:
        raise InputError(f"{location} is not of the form hf://owner/repo[@revision]/file")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import errors, hf_hub_download

    repo, revision, name = found[1], found[2] and unquote(found[2]), found[3]
    try:
        path: str = hf_hub_download(repo, name, revision=revision)
        _check_hub_file(path, cache)
        commit = Path(path).parents[name.count("/")].name  # The weights must come from the model's own commit.
        external = read_model_facts(path, path, cache, with_outline=True).external if name.endswith(".onnx") else ()
        for weights in external:
            beside = os.path.normpath(os.path.join(os.path.dirname(name), weights))
            _check_hub_file(hf_hub_download(repo, beside, revision=commit), cache)
    except InputError:
        raise
    except Exception as error:  # The client passes on whatever its HTTP library raises.
        kind = _NoSuchFile if isinstance(error, errors.EntryNotFoundError) else InputError
        raise kind(f"cannot download {location}: {' '.join(str(error).split())}") from None
    return path


def _check_hub_file(path: str, cache: Cache) -> None:
    """The hub's cache links each file to a name that is its hash: SHA-256 for large ones, and Git's for the others.

    That name may be a link in turn, into a store whose names are Xet's own hashes.
    """
    name = os.path.basename(os.readlink(path)) if os.path.islink(path) else ""
    if not re.fullmatch("[0-9a-f]{40}|[0-9a-f]{64}", name):
        return
    blob = os.path.realpath(path)
    as_git = f"blob {os.path.getsize(blob)}\0".encode()
    actual = cache.checksum(blob, "sha256") if len(name) == 64 else cache.checksum(blob, "sha1", as_git)
    if actual != name:
        raise InputError(f"{path} has changed since it was downloaded; delete {blob} to fetch it again")


def from_web(url: str, sha256: str | None, cache: Cache) -> str:
    if not sha256:
        raise InputError(f"{url} needs a `sha256`")
    name = unquote(os.path.basename(urlsplit(url).path))
    archive = name.lower().endswith(archives.SUFFIXES)
    local = safe_name(masked(Path(name).stem)) + (".onnxtxt" if name.endswith(".onnxtxt") else ".onnx")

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
            raise InputError(f"cannot use {url}: {_reason(error)}") from None

    folder = cache.folder(digest_of("download 2", sha256.lower(), name), fill)
    visible = [item for item in folder.iterdir() if not item.name.startswith((".", "__MACOSX"))]
    return str(visible[0] if len(visible) == 1 and (visible[0].is_dir() or not archive) else folder)


def _reason(error: BaseException) -> str:
    """The HTTP library's own words quote the address in pieces, and any that it was redirected to."""
    if not hasattr(error, "response"):  # It is not that library's.
        return str(error)
    if error.response is not None and not error.response.ok:
        return f"the server answered {error.response.status_code} {error.response.reason}"
    cause: BaseException = error
    while inner := cause.__cause__ or cause.__context__:
        cause = inner
    return getattr(cause, "strerror", None) or f"the request failed with {type(error).__name__}"
