"""A run folder that a release stored opens whole. Each archive holds a few of one release's reference runs."""

import json
import shutil

import pandas as pd
import pytest

import innolab as lab
from helpers import ROOT


@pytest.mark.parametrize("release", ["54f7a88", "61fcaf5"])
def test_a_stored_run_folder_opens_whole(tmp_path, release):
    shutil.unpack_archive(ROOT / f"tests/fixtures/released/{release}.tar.xz", tmp_path, filter="data")
    folders = list(tmp_path.iterdir())
    assert len(folders) > 1
    for folder in folders:
        run = lab.read_run(folder)
        assert run.manifest["study"] == json.loads((folder / "manifest.json").read_text())["study"]
        for path in folder.glob("*.csv"):
            stored = pd.read_csv(path)
            opened = run.trials if path.stem == "trials" else run.table(path.stem)
            pd.testing.assert_frame_equal(opened[list(stored)], stored, check_dtype=False, obj=str(path))
