import io
import pickle
import re
import sys
import tarfile
import wave
from pathlib import Path

import numpy as np
import pytest

import shardfeed as sf

soundfile = pytest.importorskip("soundfile")


def wav(samples, rate=8000):
    """Written by Python's own module."""
    with wave.open(stream := io.BytesIO(), "wb") as file:
        file.setparams((samples.shape[1], 2, rate, 0, "NONE", ""))
        file.writeframes(samples.astype("<i2").tobytes())
    return stream.getvalue()


def encoded(samples, kind, rate=8000):
    soundfile.write(stream := io.BytesIO(), samples, rate, format=kind)
    return stream.getvalue()


def noise(frames, channels):
    return np.random.default_rng(frames).integers(-(2**15), 2**15, (frames, channels), dtype="int16")


def tone(rate):
    return 0.5 * np.sin(2 * np.pi * 440 * np.arange(rate) / rate)[:, None]


@pytest.fixture
def opened(tmp_path):
    def make(files, spec):
        sf.convert([{"sound": file} for file in files], tmp_path / "data", overwrite=True)
        return sf.open(tmp_path / "data", {"sound": spec})

    return make


def test_lossless_files_give_their_samples(opened, tmp_path):
    sounds = [noise(50, 1), noise(70, 2), noise(0, 1)]
    ds = opened([wav(sounds[0]), encoded(sounds[1], "FLAC"), wav(sounds[2])], sf.Audio())
    for again in ds, pickle.loads(pickle.dumps(ds)), sf.convert(ds, tmp_path / "copy"):
        column = next(iter(again.loader(3)))["sound"]
        assert again.schema == {"sound": sf.Audio(8000)} and column.dtype == np.float32
        assert [row.tolist() for row in column] == [(sound / 2**15).tolist() for sound in sounds]
    assert column.pad().shape == (3, 70, 2)


@pytest.mark.parametrize("kind", ["OGG", "MP3"])
def test_lossy_files_are_close(opened, kind):
    samples = opened([encoded(tone(16000), kind, 16000)], sf.Audio())[0]["sound"]
    assert np.abs(samples - tone(16000)).mean() < 0.02


def test_channels_are_mixed_down_or_repeated(opened):
    mono, stereo = noise(5, 1), noise(6, 2)
    ds = opened([wav(mono), wav(stereo)], sf.Audio(channels=1))
    assert np.allclose(ds[1]["sound"], stereo.mean(axis=1, keepdims=True) / 2**15)
    assert np.array_equal(opened([wav(mono)], sf.Audio(channels=2))[0]["sound"], mono[:, [0, 0]] / 2**15)
    with pytest.raises(sf.SchemaError, match="3 channels, which cannot be mixed into 2"):
        opened([wav(noise(5, 3))], sf.Audio(channels=2))


def test_rates_are_made_one_or_else_refused(opened):
    files = [wav(tone(rate) * 2**15, rate) for rate in (8000, 44100)]
    for samples in opened(files, sf.Audio(16000)).read([0, 1])["sound"]:
        assert np.abs(samples - tone(16000))[100:-100].max() < 1e-3
    with pytest.raises(sf.SchemaError, match=r"record 1: it has 44,100 samples a second.*sf.Audio\(8000\)"):
        opened(files, sf.Audio())[1]
    with pytest.raises(sf.SchemaError, match="it has 44,100 samples a second"):
        sf.transforms.Decode("sound", sf.Audio())({"sound": files})


def as_folder(files):
    Path("in").mkdir(exist_ok=True)
    for number, file in enumerate(files):
        Path(f"in/{number:02}.wav").write_bytes(file)
    return "in", {}


def as_tar(files):
    with tarfile.open("in.tar", "w") as archive:
        for number in range(len(files)):
            archive.add(f"{as_folder(files)[0]}/{number:02}.wav", f"{number:02}.wav")
    return "in.tar", {}


def as_records(files):
    return [{"audio": file} for file in files], {"audio": sf.Audio()}


def as_columns(files):
    return {"audio": files}, {"audio": sf.Audio()}


@pytest.mark.parametrize("form", [as_folder, as_tar, as_records, as_columns])
def test_converting_checks_each_file_and_records_the_rate(form, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name, files = "wav" if form is as_tar else "audio", [wav(tone(8000) * 2**15)] * 20

    def converted(files, **features):
        source, declared = form(files)
        return sf.convert(source, "out", features=declared | features, overwrite=True)

    assert converted(files).schema[name].rate == 8000
    with pytest.raises(sf.SchemaError, match=r"20.*cut short"):
        converted([*files, files[0][:-100]])
    files.append(wav(tone(44100) * 2**15, 44100))
    with pytest.raises(sf.SchemaError, match=r"20.*it has 44,100 samples a second"):
        converted(files)
    assert converted(files, **{name: sf.Audio(8000)}).column(name).lengths.tolist() == [8000] * 21


def test_appended_sounds_are_read_at_the_datasets_rate(tmp_path):
    for rate in (8000, 16000):
        with sf.Writer(tmp_path, features={"sound": sf.Audio()}, append=True) as writer:
            writer.write({"sound": wav(tone(rate) * 2**15, rate)})
    assert sf.open(tmp_path).column("sound").lengths.tolist() == [8000, 8000]


def frames_in(file):
    return len(sf.transforms.Decode("sound", sf.Audio())({"sound": [bytes(file)]})["sound"][0])


@pytest.mark.parametrize("kind", ["WAV", "RF64", "W64", "AIFF", "AU", "NIST", "FLAC", "OGG", "OPUS", "MP3"])
def test_every_cut_is_damage(kind):
    format, subtype = ("OGG", "OPUS") if kind == "OPUS" else (kind, None)
    soundfile.write(stream := io.BytesIO(), noise(40_000, 2), 16000, subtype, format=format)
    file = stream.getvalue()
    assert frames_in(file) == 40_000
    # A cut between two pages or frames leaves nothing broken to see.
    starts = [found.start() for found in re.finditer(rb"OggS|\xff\xf3", file)]
    for length in {*range(1, len(file), len(file) // 23), *starts[:5], *starts[-5:], len(file) - 1}:
        with pytest.raises(sf.SchemaError):
            frames_in(file[:length])


@pytest.mark.parametrize(
    ("file_size", "data_size"),
    [
        (0, 0),
        (36, 0),
        (2**32 - 1, 2**32 - 1),
        (0x7FFFF024, 0x7FFFF000),
        (2044, 2000),
        (2044, 2044),
        (2036, 2044),
    ],
)
def test_a_wav_with_a_loose_header_reads_whole(file_size, data_size):
    file = bytearray(wav(noise(1000, 1)))
    file[4:8], file[40:44] = file_size.to_bytes(4, "little"), data_size.to_bytes(4, "little")
    assert frames_in(file) == 1000


def test_a_flac_of_unknown_length_reads_whole_unless_it_is_cut():
    file = bytearray(encoded(noise(70_000, 1), "FLAC"))
    file[21:26] = bytes([file[21] & 0xF0, 0, 0, 0, 0])
    assert frames_in(file) == 70_000
    with pytest.raises(sf.SchemaError):
        frames_in(file[:-100])


@pytest.mark.parametrize(("rate", "channels"), [(44100, 1), (48000, 2), (16000, 1), (8000, 2)])
def test_an_mp3_that_does_not_state_its_length_reads_whole(rate, channels):
    loud_then_quiet = np.vstack([noise(rate, channels), np.zeros((3 * rate, channels), "int16")])
    options = {"format": "MP3", "bitrate_mode": "VARIABLE", "compression_level": 0.3}
    soundfile.write(stream := io.BytesIO(), loud_then_quiet, rate, **options)
    file = stream.getvalue()
    bare = file[file.index(file[:2], file.index(b"LAME")) :]
    tags = b"ID3\4\0\0\0\0\0\x08" + bare[:8], b"TAG" + bare[:125]
    for loose in (bare, tags[0] + bare + tags[1]):
        assert 0 <= frames_in(loose) - 4 * rate < 3 * 1152  # The encoder's padding is no longer marked.
    with pytest.raises(sf.SchemaError, match="cut short"):
        frames_in(bare[:-7])


@pytest.mark.parametrize("kind", ["OGG", "MP3"])
def test_files_that_were_joined_end_to_end_read_whole(kind):
    assert frames_in(encoded(tone(8000), kind) + encoded(tone(8000)[:5000], kind)) == 13_000


def test_lists_of_sounds(opened):
    ds = opened([[wav(noise(3, 1)), wav(noise(4, 1))], [wav(noise(5, 1))]], sf.VarLen(sf.Audio(channels=1)))
    assert [[len(sound) for sound in row] for row in ds.read([0, 1])["sound"]] == [[3, 4], [5]]


@pytest.mark.parametrize(
    ("file", "words"),
    [
        (b"", "cannot be decoded"),
        (b"not a sound at all", "cannot be decoded"),
        (wav(noise(100, 1))[:-50], "cut short"),
        (encoded(noise(20_000, 1), "FLAC")[:-5000], "cut short|cannot be decoded"),
        (wav(noise(100_000, 1), rate=1), "over 1 GiB"),
    ],
    ids=["empty", "text", "cut wav", "cut flac", "huge"],
)
def test_a_bad_file_is_named(opened, file, words):
    with pytest.raises(sf.SchemaError, match=f"'sound' in .*record 1: .*({words})"):
        opened([wav(noise(5, 1)), file], sf.Audio(8000)).read([0, 1])


def test_bad_arguments_and_the_missing_extra(opened, monkeypatch):
    with pytest.raises(ValueError, match="rate must be a whole number"):
        sf.Audio(44.1)
    monkeypatch.setitem(sys.modules, "soundfile", None)
    with pytest.raises(ImportError, match=r"shardfeed\[audio\]"):
        opened([wav(noise(5, 1))], sf.Audio())
