"""Where the examples put what they draw: output/, or the folder named on the command line."""

import sys
from pathlib import Path


def path(name):
    folder = Path(sys.argv[1] if len(sys.argv) > 1 else "output")
    folder.mkdir(parents=True, exist_ok=True)
    return folder / name


def save(figure, name):
    figure.savefig(path(f"{name}.png"), dpi=90)
    print(f"Wrote {path(f'{name}.png')}")
