"""Write environment.lock.yml, which has the exact build of every package in the environment.

Usage, after editing environment.yml: ./lab exec python tools/lock.py
To move to the newest builds that environment.yml allows, delete the lock file first.
"""

import json
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[1]


def heading() -> str:
    """./lab uses the lock file only while this line is its first."""
    checksum = subprocess.check_output(["cksum"], input=(ROOT / "environment.yml").read_bytes()).decode().strip()
    return f"# Written by tools/lock.py for the environment.yml whose cksum is {checksum}"


def locked() -> dict[str, object]:
    records = [json.loads(path.read_text()) for path in Path(sys.prefix, "conda-meta").glob("*.json")]
    if not records:
        sys.exit("The lock file describes a conda environment. Install micromamba, delete .lab/ and try again.")
    from_conda = sorted("{name}={version}={build}".format(**record) for record in records)
    conda_files = {Path(sys.prefix, file).parent.name for record in records for file in record["files"]}
    from_pip = {
        f"{package.name}=={package.version}"
        for folder in Path(sys.prefix).glob("lib/python*/site-packages/*.dist-info")
        if folder.name not in conda_files and (package := metadata.Distribution.at(folder)).name != "innolab"
    }
    pip = {"pip": [*sorted(from_pip, key=str.lower), "-e ."]}
    return {"name": "innolab", "channels": ["conda-forge"], "dependencies": [*from_conda, pip]}


if __name__ == "__main__":
    (ROOT / "environment.lock.yml").write_text(f"{heading()}\n{yaml.safe_dump(locked(), sort_keys=False)}")
