"""Work that one version left unfinished is finished by any later one. Never change the samples."""

import json
import shutil
from pathlib import Path

import pytest

import shardfeed as sf

SAMPLES = Path(__file__).parents[1] / "samples/work-1"
WORK = ".shardfeed-unfinished"


def test_a_part_that_has_closed_is_joined_with_a_later_one(tmp_path):
    folder = shutil.copytree(SAMPLES / "parts", tmp_path / "d")
    with pytest.raises(sf.SourceError, match="it lacks part 1 of 2"):
        sf.open(folder)
    with sf.Writer(folder, part=(1, 2)) as writer:
        writer.write({"id": 3})
    assert sf.open(folder).column("id").tolist() == [0, 1, 2, 3]


def test_a_commit_that_was_cut_short_is_finished_on_opening(tmp_path):
    folder = shutil.copytree(SAMPLES / "commit", tmp_path / "d")
    assert sf.open(folder).column("id").tolist() == [7, 8, 9] and not (folder / WORK).exists()


@pytest.mark.parametrize(("sample", "note"), [("parts", "plan.json"), ("commit", "commit.json")])
def test_work_of_a_later_version_is_left_alone(tmp_path, sample, note):
    folder = shutil.copytree(SAMPLES / sample, tmp_path / "d")
    path = folder / WORK / note
    path.write_text(json.dumps(json.loads(path.read_text()) | {"version": 2}))
    before = sorted(folder.rglob("*"))
    for attempt in (lambda: sf.open(folder), lambda: sf.convert({"id": [1]}, folder, overwrite=True)):
        with pytest.raises(sf.SourceError, match=r"format version 2.*Upgrade"):
            attempt()
    assert sorted(folder.rglob("*")) == before
