"""Writing a file so that a crash leaves the older one whole."""

import contextlib
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import IO

PathLike = str | os.PathLike[str]


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[IO[bytes]]:
    target = Path(path).expanduser().resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".symsoc-{uuid.uuid4().hex}")
    try:
        with draft.open("xb") as file:
            with contextlib.suppress(FileNotFoundError):  # before any byte is written: the older file may be private
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: PathLike, text: str) -> Path:
    with replacing(path) as file:
        file.write(text.encode())
    return Path(path).expanduser()
