import io
import pickle
import sys
import wave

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
        assert again.schema == {"sound": sf.Audio()} and column.dtype == np.float32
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


def test_rates_are_made_one_or_else_a_warning(opened):
    files = [wav(tone(rate) * 2**15, rate) for rate in (8000, 44100)]
    for samples in opened(files, sf.Audio(16000)).read([0, 1])["sound"]:
        assert np.abs(samples - tone(16000))[100:-100].max() < 1e-3
    with pytest.warns(sf.ShardfeedWarning, match="different sample rates"):
        opened(files, sf.Audio()).read([0, 1])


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
