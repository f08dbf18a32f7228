"""Which files in a shared folder suiterun may delete or replace."""

import pytest

from suiterun.storage.ownership import LEDGER, ForeignFile, OwnedFolder


def write(folder, name, content=b"ours"):
    with folder.writing(name) as stream:
        stream.write(content)


def names_in(path):
    return sorted(str(own.relative_to(path)) for own in path.rglob("*") if own.name != LEDGER)


def test_a_later_run_removes_only_what_is_unchanged_and_the_folders_that_this_empties(tmp_path):
    with OwnedFolder(tmp_path) as folder:
        for name in ("kept/edited", "gone/deep/plain", "shared/plain"):
            write(folder, name)
    (tmp_path / "kept/edited").write_bytes(b"mine")
    (tmp_path / "shared/notes").write_bytes(b"mine")
    with OwnedFolder(tmp_path) as folder:
        folder.remove([*folder.listed(), "shared/notes"])
    assert names_in(tmp_path) == ["kept", "kept/edited", "shared", "shared/notes"]


@pytest.mark.parametrize("name", ["notes", "notes/inside", "link/inside"])
def test_nothing_is_written_over_a_user_s_file_or_through_a_link(tmp_path, name):
    (tmp_path / "elsewhere").mkdir()
    with OwnedFolder(tmp_path / "out") as folder:
        (folder.path / "notes").write_bytes(b"mine")
        (folder.path / "link").symlink_to(tmp_path / "elsewhere")
        with pytest.raises(ForeignFile):
            write(folder, name)
    assert (tmp_path / "out/notes").read_bytes() == b"mine" and not names_in(tmp_path / "elsewhere")


@pytest.mark.parametrize("ledger", [b"", b"\xff\x00 not a ledger\n", b'growing "../outside"\n'])
def test_a_lost_or_damaged_ledger_vouches_for_nothing(tmp_path, ledger):
    (tmp_path / "outside").write_bytes(b"mine")
    with OwnedFolder(tmp_path / "out") as folder:
        write(folder, "report")
    (tmp_path / "out" / LEDGER).write_bytes(ledger)
    with OwnedFolder(tmp_path / "out") as folder:
        folder.remove(["report", "../outside"])
    assert names_in(tmp_path) == ["out", "out/report", "outside"]


def test_a_write_that_fails_leaves_the_old_file_and_its_ownership(tmp_path):
    with OwnedFolder(tmp_path) as folder:
        write(folder, "report", b"old")
        with pytest.raises(RuntimeError), folder.writing("report") as stream:
            stream.write(b"half")
            raise RuntimeError
        assert folder.owns("report") and (tmp_path / "report").read_bytes() == b"old"
    assert names_in(tmp_path) == ["report"]


def test_a_growing_file_stays_owned_until_it_is_claimed_again(tmp_path):
    with OwnedFolder(tmp_path) as folder:
        write(folder, "journal")
        folder.claim("journal", growing=True)
        (tmp_path / "journal").write_bytes(b"longer")
        assert folder.owns("journal")
        folder.claim("journal")
        (tmp_path / "journal").write_bytes(b"edited")
        assert folder.is_foreign("journal")


def test_a_folder_has_one_owner_at_a_time(tmp_path):
    with OwnedFolder(tmp_path), pytest.raises(BlockingIOError):
        OwnedFolder(tmp_path)
    with OwnedFolder(tmp_path) as folder:
        assert folder.listed() == []
