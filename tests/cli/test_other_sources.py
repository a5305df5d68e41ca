"""`inspect`, `head`, `report` and `bench` on sources that are not TFRecords."""

import json

import numpy as np
import pandas as pd
import pytest
from file_sources import COUNT, SAVERS, gzip_csv, parquet, pictures, table
from inspection_cases import inspected, run

from shardfeed._cli import main
from shardfeed._writing.encoder import Encoder

IDS = np.arange(COUNT)


@pytest.mark.parametrize("save", SAVERS)
def test_each_source_is_shown_and_nothing_is_kept(tmp_path, cache_folder, capsys, save):
    source = save(tmp_path, IDS)
    lines = run(capsys, "head", source, "-n", "3", "--json", "--select", "id").splitlines()
    assert list(map(json.loads, lines)) == [{"id": 0}, {"id": 1}, {"id": 2}]
    facts = inspected(capsys, source)
    assert (facts["records"], facts["sampled"], facts["shards"]) == (COUNT, False, [])
    assert facts["features"]["id"]["max"] == COUNT - 1
    assert f"{COUNT} records, which would take about" in run(capsys, "inspect", source)
    run(capsys, "report", source, "-o", tmp_path / "report.html")
    assert "Size as shards" in (tmp_path / "report.html").read_text()
    assert not (cache_folder / "converted").exists()
    exec(run(capsys, "inspect", source, "--code", "shardfeed"), {})
    assert "'id' int64" in capsys.readouterr().out


def test_a_large_source_is_sampled_from_end_to_end(tmp_path, capsys, monkeypatch):
    ids, encoded, real = np.arange(400_000), [], Encoder._frames
    table(ids).assign(label=ids // 100_000).to_parquet(tmp_path / "sorted.parquet")
    monkeypatch.setattr(Encoder, "_frames", lambda self, rows: encoded.append(len(rows)) or real(self, rows))
    facts = inspected(capsys, tmp_path / "sorted.parquet", "--sample", "2000")
    assert (facts["records"], facts["sample_records"], facts["sampled"]) == (400_000, 2000, True)
    assert [one["count"] for one in facts["labels"]["label"]["classes"]] == [500] * 4
    assert facts["labels"]["label"]["order"] == "sorted"
    assert sum(encoded) < 100_000


def test_a_source_that_cannot_be_entered_shows_its_first_rows_and_says_so(tmp_path, capsys):
    assert "from the first 50 records" in run(capsys, "inspect", gzip_csv(tmp_path, IDS), "--sample", "50")


def test_the_options_that_errors_advise_are_there(tmp_path, capsys):
    np.savez(tmp_path / "both.npz", train=IDS, test=IDS[:9])
    assert main(["inspect", str(tmp_path / "both.npz")]) == 1
    assert "--select" in capsys.readouterr().err
    assert inspected(capsys, tmp_path / "both.npz", "--select", "test")["records"] == 9
    (tmp_path / "bare.csv").write_text("1;2\n3;4\n")
    assert run(capsys, "head", tmp_path / "bare.csv", "--names", "a,b", "--json").startswith(
        '{"a": 1, "b": 2}'
    )
    with pd.ExcelWriter(tmp_path / "two.xlsx") as book:
        for name, ids in {"one": IDS[:2], "two": IDS[5:9]}.items():
            table(ids).to_excel(book, sheet_name=name, index=False)
    assert main(["head", str(tmp_path / "two.xlsx")]) == 1
    assert "--sheet" in capsys.readouterr().err
    assert run(capsys, "head", tmp_path / "two.xlsx", "--sheet", "two", "--json").startswith('{"id": 5')


def test_a_folder_of_pictures_makes_a_contact_sheet(tmp_path, capsys):
    said = run(capsys, "head", pictures(tmp_path, IDS[:40]), "--sheet", tmp_path / "first.png")
    assert said.startswith("Saved 32 images")


def test_commands_for_records_name_the_format(tmp_path, capsys):
    source = str(parquet(tmp_path, IDS))
    assert main(["inspect", source, "--code", "tf"]) == 2
    assert "shardfeed convert" in capsys.readouterr().err
    assert main(["verify", source]) == 1
    assert "Parquet" in capsys.readouterr().err


def test_arrays_are_measured_in_place(tmp_path, capsys):
    np.save(tmp_path / "x.npy", np.ones((1000, 8), "float32"))
    figures = json.loads(run(capsys, "bench", tmp_path / "x.npy", "--seconds", "0.1", "--json"))
    assert (figures["records"], figures["record_bytes"]) == (1000, 32)
