"""`python -m symsoc list` and `python -m symsoc clear`, for the cache of compiled kernels."""

import argparse

from symsoc.compiling import cache


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m symsoc", description="List or clear the cache of compiled kernels."
    )
    parser.add_argument("action", choices=["list", "clear"])
    if parser.parse_args().action == "clear":
        print(f"Removed {cache.clear()} kernels from {cache.folder()}")
        return
    sizes = {path: path.stat().st_size for path in cache.entries()}
    for path, size in sizes.items():
        print(f"{size / 1024:8.0f} KiB  {path.name}")
    used = sum(sizes.values()) / 2**20
    print(f"{len(sizes)} kernels, {used:.1f} of {cache.MOST_BYTES // 2**20} MiB, in {cache.folder()}")


if __name__ == "__main__":
    main()
