"""The folder of compiled kernels. A kernel's file name holds its key and the digest of its bytes."""

import contextlib
import hashlib
import os
import re
import shutil
import sysconfig
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import platformdirs

MOST_BYTES = 256 * 2**20
_ABANDONED_AFTER = 24 * 3600
_KERNEL = re.compile(r"kernel-[0-9a-f]{32}-[0-9a-f]{16}\.(so|pyd)")
_BUILD_PREFIX = "symsoc-build-"


def folder() -> Path:
    """SYMSOC_CACHE_DIR, or else the user's cache folder."""
    return Path(os.environ.get("SYMSOC_CACHE_DIR") or platformdirs.user_cache_dir("symsoc")).expanduser().absolute()


def entries() -> list[Path]:
    """The compiled kernels."""
    return sorted(path for path in folder().glob("kernel-*") if _KERNEL.fullmatch(path.name))


def clear() -> int:
    """Deletes the compiled kernels, and nothing else in the folder. Returns how many there were."""
    kernels = entries()
    for path in kernels:
        path.unlink(missing_ok=True)
    return len(kernels)


def _name(key: str, binary: Path) -> str:
    suffix = Path(sysconfig.get_config_var("EXT_SUFFIX")).suffix or ".pyd"
    return f"kernel-{key}-{hashlib.sha256(binary.read_bytes()).hexdigest()[:16]}{suffix}"


def find(key: str) -> Path | None:
    """The kernel with this key, if it is whole: loading a truncated one would crash the process."""
    for path in folder().glob(f"kernel-{key}-*"):
        with contextlib.suppress(OSError):
            if path.name == _name(key, path):
                with contextlib.suppress(OSError):  # a read-only cache still serves what it has
                    path.touch()
                return path
            path.unlink()
    return None


@contextlib.contextmanager
def building(key: str) -> Iterator[Path]:
    """A private folder to build in, while others that want this key wait. The system frees the lock if we die."""
    from filelock import FileLock

    folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    with FileLock(folder() / f"lock-{key[:2]}"), TemporaryDirectory(prefix=_BUILD_PREFIX, dir=folder()) as private:
        yield Path(private)


def publish(key: str, binary: Path) -> Path:
    published = binary.replace(folder() / _name(key, binary))
    _trim(keep=published)
    return published


def _trim(keep: Path) -> None:
    """Drops the least recently used kernels beyond MOST_BYTES, and what killed builds left behind."""
    with contextlib.suppress(OSError):  # another process may be trimming too
        for path in folder().glob(f"{_BUILD_PREFIX}*"):
            if time.time() - path.stat().st_mtime > _ABANDONED_AFTER:
                shutil.rmtree(path, ignore_errors=True)
        size = 0
        for path in sorted(entries(), key=lambda path: -path.stat().st_mtime):
            size += path.stat().st_size
            if size > MOST_BYTES and path != keep:
                path.unlink()
