"""What manyt5 writes gets the group access of the folder that it lies in."""

import os
import pwd
import stat
from contextlib import suppress
from pathlib import Path


def inherit_group_access(folder: Path) -> None:
    """Gives all that is written from now on the rights that the group has to a folder.

    If it does not exist yet, its parent counts. Jobs inherit the umask that does this.
    """
    with suppress(OSError):  # Whatever needs the folder says so.
        nearest = next(path for path in [folder, *folder.absolute().parents] if path.exists())
        rights = nearest.stat().st_mode & stat.S_IRWXG
        os.umask(os.umask(0o077) & ~rights)


def make_shared_folder(folder: Path) -> None:
    """Makes a folder whose files will belong to its group, and not to their writer's own."""
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    if is_new:
        _share(folder, folder.absolute().parent.stat())
    elif folder.stat().st_mode & stat.S_IWGRP:
        _share(folder, folder.stat())


def share_contents(folder: Path, like: Path) -> None:
    """Opens a folder that another program has made to the group, if that may write to `like`."""
    model = like.stat()
    if model.st_mode & stat.S_IWGRP:
        for path in (path for path in [folder, *folder.rglob("*")] if not path.is_symlink()):
            _share(path, model)


def _share(path: Path, like: os.stat_result) -> None:
    # Only a file's owner may change it, and only to a group of their own.
    with suppress(PermissionError, FileNotFoundError):
        found, rights = path.stat(), like.st_mode & stat.S_IRWXG
        if not rights & stat.S_IWGRP:
            return
        if found.st_gid != like.st_gid:
            os.chown(path, -1, like.st_gid)
        added = rights | stat.S_ISGID if path.is_dir() else rights & ~stat.S_IXGRP
        if added & ~found.st_mode:
            path.chmod(stat.S_IMODE(found.st_mode) | added)


def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def permission_advice(error: PermissionError) -> str:
    """Says what is closed to this user, whose it is, and how they can open it."""
    path = Path(os.fsdecode(error.filename or "."))
    # The obstacle is the file itself, or else the deepest of its folders that can be seen.
    for seen in [path, *path.absolute().parents]:
        with suppress(OSError):
            return (
                f"{user_name(os.geteuid())} has no permission for {path}. {seen} belongs to "
                f"{user_name(seen.stat().st_uid)}, who can share it with its group by running "
                "`chmod -R g+rwX` on the campaign's folder and on its results"
            )
    return f"there is no permission for {path}"
