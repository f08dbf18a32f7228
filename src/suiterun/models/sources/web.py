"""Models and archives from the web."""

import os
import shutil
from pathlib import Path
from urllib.parse import unquote, urlsplit

from suiterun.errors import InputError
from suiterun.redaction import masked
from suiterun.storage import archives
from suiterun.storage.cache import Cache
from suiterun.storage.files import digest_of, safe_name

SCHEMES = ("https://", "http://")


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
