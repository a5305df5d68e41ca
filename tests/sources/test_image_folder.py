"""Converting image files, end to end."""

import codecs
import functools
import glob
import gzip
import io
import os
import pickle
import shutil
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from pictures import as_seen
from PIL import Image as Pillow
from PIL import ImageOps
from servers import WebServer, s3_server

import shardfeed as sf
from shardfeed._sources.base import JOB_BYTES, SourceContext
from shardfeed._sources.images.names import medium_of
from shardfeed._storage.listing import list_path
from shardfeed._storage.local import LocalStore

OPENCV = Path("/usr/share/doc/opencv-doc")


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def photo(seed=0, height=48, width=64):
    coarse = np.random.default_rng(seed).integers(0, 256, (3, 4, 3), np.uint8)
    return Pillow.fromarray(coarse).resize((width, height), Pillow.Resampling.BICUBIC)


def put(path, content=None, kind="JPEG", **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, bytes):
        Path(path).write_bytes(content)
    else:
        (photo() if content is None else content).save(path, kind, **options)


def put_all(*paths):
    for seed, path in enumerate(paths):
        put(path, photo(seed))


def converted(*arguments, **options):
    return sf.convert(sf.ImageFolder(*arguments, **options), "out", overwrite=True)


def column(ds, name):
    return ds.select(name).read(np.arange(len(ds)))[name].tolist()


def named_labels(ds):
    return [ds.class_names["label"][label] for label in column(ds, "label")]


def expected(path, size=None, mode="RGB"):
    image = ImageOps.exif_transpose(Pillow.open(path))
    if image.mode.startswith("I"):
        image = Pillow.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    image = as_seen(image, mode)
    return np.atleast_3d(image if size is None else image.resize(size[::-1], Pillow.Resampling.BILINEAR))


def error(ours, theirs):
    assert ours.shape == theirs.shape and ours.dtype == np.uint8
    return np.abs(ours.astype(int) - theirs).mean()


@pytest.fixture
def messy():
    turned = Pillow.Exif()
    turned[0x0112] = 6
    put("pets/_other/no extension", photo(1))
    put("pets/cat/2.JPG", photo(2).convert("L"))
    put("pets/cat/10.jpg", photo(3), "PNG")
    put("pets/cat/deep/16.png", Pillow.fromarray(np.asarray(photo(4))[..., 0] * np.uint16(257)), "PNG")
    put("pets/cat/palette.gif", photo(5), "GIF")
    put("pets/chien é/alpha.PNG", Pillow.merge("RGBA", [*photo(6).split(), photo(7).split()[0]]), "PNG")
    put("pets/chien é/cmyk.jpeg", photo(8).convert("CMYK"))
    put("pets/chien é/turned.jpg", photo(9), exif=turned)
    put("pets/chien é/犬.jpg", photo(10, 100, 130), progressive=True)
    for clutter in [
        "cat/Thumbs.db",
        "cat/._2.JPG",
        ".git/a.png",
        "__MACOSX/cat/a.jpg",
        "README",
        "cat/2.xml",
    ]:
        put(f"pets/{clutter}", b"clutter")
    return [
        "_other/no extension", "cat/2.JPG", "cat/10.jpg", "cat/deep/16.png", "cat/palette.gif",
        "chien é/alpha.PNG", "chien é/cmyk.jpeg", "chien é/turned.jpg", "chien é/犬.jpg",
    ]  # fmt: skip


@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize("size", [None, (30, 40)])
@pytest.mark.parametrize("store", ["auto", "original", "jpeg", "png", "raw"])
def test_a_messy_folder(messy, store, size, mode):
    converted("pets", size, store=store, mode=mode)
    ds = sf.open("out")
    assert list(ds.schema) == ["image", "label", "path"]
    assert ds.class_names == {"label": ["_other", "cat", "chien é"]}
    batch = ds.read(np.arange(len(ds)))
    assert batch["path"].tolist() == messy
    assert batch["label"].dtype == np.int64 and batch["label"].tolist() == [0, 1, 1, 1, 1, 2, 2, 2, 2]
    for name, pixels in zip(messy, batch["image"], strict=True):
        assert error(pixels, expected(f"pets/{name}", size, mode)) < 3.5, name


@pytest.mark.parametrize("store", ["auto", "original", "png", "raw"])
def test_alpha_is_kept_on_request(messy, store):
    ds = converted("pets", (30, 40), store=store, mode="RGBA")
    assert error(ds[5]["image"], expected("pets/chien é/alpha.PNG", (30, 40), "RGBA")) == 0
    assert (ds[1]["image"][..., 3] == 255).all()


def stored(folder="out"):
    ds = sf.open(folder, features={"image": sf.Fixed("bytes")})
    return column(ds, "image")


def test_what_is_stored(messy):
    converted("pets", mode="RGB")
    assert stored() == [Path("pets", name).read_bytes() for name in messy]
    converted("pets", 20, mode="RGB")
    kinds = [Pillow.open(io.BytesIO(data)).format for data in stored()]
    assert kinds == ["JPEG", "JPEG", "PNG", "PNG", "PNG", "PNG", "JPEG", "JPEG", "JPEG"]
    fine = sum(map(len, stored()))
    converted("pets", 20, store="jpeg", quality=10, mode="RGB")
    assert sum(map(len, stored())) < fine


def test_lossless_stores_agree(messy):
    images = [
        column(converted("pets", (9, 7), store=store, mode="RGB"), "image")
        for store in ("original", "png", "raw")
    ]
    assert images[0] == images[1] == images[2]


@pytest.mark.slow
def test_tensorflow_reads_it(messy):
    tf = pytest.importorskip("tensorflow")
    ds = converted("pets", (30, 40), mode="RGB")
    kinds = {"image": tf.string, "label": tf.int64, "path": tf.string}
    features = {name: tf.io.FixedLenFeature((), kind) for name, kind in kinds.items()}
    records = tf.data.TFRecordDataset(sorted(glob.glob("out/*.tfrecord")))
    for row, (name, record) in enumerate(zip(messy, records, strict=True)):
        example = tf.io.parse_single_example(record, features)
        pixels = tf.io.decode_jpeg(example["image"], 3, dct_method="INTEGER_ACCURATE")
        assert np.array_equal(pixels, ds[row]["image"])
        assert (example["path"].numpy().decode(), int(example["label"])) == (name, ds[row]["label"])


def test_convert_recognises_a_folder(messy):
    with pytest.raises(sf.SourceError, match=r"1 image of the 9 .*\n.*16.png: it has 16 bits .* mode='RGB'"):
        sf.convert("pets", "out")
    os.remove("pets/cat/deep/16.png")
    assert column(sf.convert("pets", "out"), "path") == [name for name in messy if "deep" not in name]


def test_looks_like_images():
    put_all("bare/a", "bare/b", "boxes/a.jpg", "arrays/preview.png")
    for name in [
        "boxes/a.xml",
        "boxes/a.txt",
        "boxes/Thumbs.db",
        "arrays/a.npy",
        "arrays/b.npy",
        "text/a.csv",
    ]:
        put(name, b"other")
    found = {name for name in os.listdir() if medium_of(list_path(LocalStore(), name)) == "image"}
    assert found == {"bare", "boxes"}


def test_training_and_validation_share_classes():
    put_all("train/ant/1.jpg", "train/bee/1.jpg", "train/élan/1.jpg")
    put_all("val/ant/1.jpg", unicodedata.normalize("NFD", "val/élan/1.jpg"))
    names = converted("train").class_names
    for classes in (names, names["label"], {"élan": 2, "ant": 0, "bee": 1}):
        val = converted("val", classes=classes)
        assert column(val, "label") == [0, 2] and val.class_names == names
    os.mkdir("val/bee")
    assert column(converted("val"), "label") == [0, 2]
    assert column(converted("val", classes=["élan", "ant"]), "label") == [1, 0]
    with pytest.raises(sf.SourceError, match=r"--classes\) does not list: bee"):
        converted("train", classes=["ant", "élan"])


def test_numbered_classes_are_in_numeric_order():
    put_all("n/10/a.jpg", "n/2/a.jpg", "n/1/a.jpg")
    assert converted("n").class_names == {"label": ["1", "2", "10"]}


def test_folders_without_classes():
    put_all("flat/a.jpg", "flat/b.jpg")
    assert list(converted("flat").schema) == ["image", "path"]
    with pytest.raises(ValueError, match="no class folders"):
        converted("flat", classes=["a"])
    put("flat/cat/c.jpg")
    with pytest.raises(sf.SourceError, match=r"a\.jpg: it is in no class's folder"):
        converted("flat")
    assert column(converted("flat", labels=False), "path") == ["a.jpg", "b.jpg", "cat/c.jpg"]


def test_a_file_that_holds_no_image_stops_the_job():
    put_all("data/cat/a.jpg")
    put("data/cat/clip.mp4", b"\0\0\0\x18ftypmp42")
    with pytest.raises(sf.SourceError, match=r"1 file with no image .* cat/clip\.mp4.*'\*/\*\.jpg'"):
        converted("data")
    assert len(converted("data/*/*.jpg")) == 1
    with pytest.warns(sf.ShardfeedWarning, match=r"cat/clip\.mp4"):
        assert len(converted("data", on_error="skip")) == 1


@pytest.mark.parametrize(
    "folders", [["train", "val"], ["seg_test", "seg_train", "extra"], ["train2017", "val2017"]]
)
def test_splits_are_not_taken_for_classes(folders):
    put_all(*(f"data/{folder}/cat/a.jpg" for folder in folders))
    with pytest.raises(sf.SourceError, match=r"holds the splits.*split=.*classes="):
        converted("data")
    assert named_labels(converted("data", classes=folders)) == sorted(folders)
    assert named_labels(sf.convert("data", "one", split="train")) == ["cat"]
    with pytest.raises(sf.SourceError, match="holds the splits"):
        converted("data/*", labels=False)
    assert len(sf.convert(sf.ImageFolder("data", labels=False), "all", split="all")) == len(folders)
    put("data/train_more/cat/a.jpg")
    with pytest.raises(sf.SourceError, match="several folders for the split"):
        sf.convert("data", "two", split="train")
    assert len(sf.convert("data", "two", split="train_more")) == 1


def test_a_few_classes_may_be_named_like_splits():
    classes = ["bus", "car", "test tube", "train", "tram"]
    put_all(*(f"data/{name}/a.jpg" for name in classes))
    assert named_labels(converted("data")) == classes


def test_a_glob_and_one_file():
    put_all("pets/cat/a.jpg", "pets/cat/b.png", "pets/_dog/c.jpg")
    ds = converted("pets/*/*.jpg")
    assert (column(ds, "path"), named_labels(ds)) == (["_dog/c.jpg", "cat/a.jpg"], ["_dog", "cat"])
    assert column(converted(Path("pets/cat/b.png")), "path") == ["b.png"]


def test_a_name_that_is_not_utf8():
    try:
        put(os.fsdecode(b"pets/caf\xe9/\xff.jpg"))
    except OSError:
        pytest.skip("This file system takes only UTF-8 names.")
    ds = converted("pets")
    assert (column(ds, "path"), named_labels(ds)) == (["caf\\xe9/\\xff.jpg"], ["caf\\xe9"])


@functools.cache
def jpeg(seed):
    photo(seed).save(stream := io.BytesIO(), "JPEG")
    return stream.getvalue()


@pytest.fixture
def damaged():
    for n in range(700):
        put(f"pets/cat/{n}.jpg", jpeg(n))
    whole, bad = Path("pets/cat/0.jpg").read_bytes(), [*range(0, 700, 23), 699]
    for n in bad[1:]:
        put(f"pets/cat/{n}.jpg", [whole[:-100], b"", b"<html>"][n % 3])
    os.remove("pets/cat/0.jpg")
    os.symlink("gone.jpg", "pets/cat/0.jpg")
    return [f"cat/{n}.jpg" for n in bad]


@pytest.mark.slow
@pytest.mark.parametrize("size", [None, 8])
def test_all_unreadable_images_are_listed(damaged, size):
    with pytest.raises(sf.SourceError, match="--on-error skip") as caught:
        converted("pets", size)
    lines = [line for line in str(caught.value).splitlines() if line.startswith("  ")]
    assert [line.split(": ")[0].rpartition("pets/")[2] for line in lines] == damaged


@pytest.mark.slow
@pytest.mark.parametrize(("size", "store"), [(None, "auto"), (8, "auto"), (None, "raw"), (8, "raw")])
def test_unreadable_images_are_skipped_on_request(damaged, size, store):
    with pytest.warns(sf.ShardfeedWarning, match=r"cat/23\.jpg"):
        ds = converted("pets", size, store=store, on_error="skip")
    assert column(ds, "path") == [name for n in range(700) if (name := f"cat/{n}.jpg") not in damaged]
    assert error(ds[-1]["image"], expected("pets/cat/698.jpg", size and (size, size))) < 9


def test_lists():
    put_all("x/b.jpg", "x/a.jpg")
    paths = ["x/b.jpg", Path("x/a.jpg"), "x/b.jpg"]
    assert list(converted(paths).schema) == ["image", "path"]
    for given, options in (
        (paths, {"labels": np.array(["dog", "cat", "dog"])}),
        (zip(paths, ["dog", "cat", "dog"], strict=True), {}),
        (paths, {"labels": [1, 0, 1], "classes": ["cat", "dog"]}),
    ):
        ds = converted(given, **options)
        assert (column(ds, "path"), column(ds, "label")) == (list(map(str, paths)), [1, 0, 1])
        assert ds.class_names == {"label": ["cat", "dog"]}
    ds = converted(["b.jpg", "a.jpg"], labels=np.array([2**53 + 1, -1]), root="x")
    assert column(ds, "label") == [2**53 + 1, -1] and not ds.class_names
    assert error(ds[1]["image"], expected("x/a.jpg")) == 0


@pytest.mark.parametrize(
    ("path", "options", "problem"),
    [
        (["x/a.jpg", "x/gone.jpg"], {}, r"gone\.jpg: there is no such file"),
        (["a.jpg"], {}, "Pass root="),
        ([], {}, "no paths"),
        (["x/a.jpg"], {"labels": [0.5]}, "label of item 0 is 0.5"),
        (["x/a.jpg"], {"labels": [None]}, "label of item 0 is None"),
        (["x/a.jpg"], {"labels": [2], "classes": ["cat", "dog"]}, "does not list: 2"),
        ("nowhere", {}, "no file or folder at nowhere"),
        ("empty", {}, "holds no images"),
    ],
)
def test_bad_sources(path, options, problem):
    put("x/a.jpg")
    os.mkdir("empty")
    with pytest.raises(sf.SourceError, match=problem):
        converted(path, **options)


@pytest.mark.parametrize(
    ("path", "options", "problem"),
    [
        ("x", {"size": (0, 5)}, "size"),
        ("x", {"store": "tiff"}, "--store"),
        ("x", {"mode": "BGR"}, "--mode"),
        ("x", {"quality": 101}, "--quality"),
        ("x", {"on_error": "ignore"}, "--on-error"),
        ("x", {"store": "jpeg", "mode": "RGBA"}, "no alpha"),
        ("x", {"classes": ["a", "a"]}, "repeats a"),
        ("x", {"classes": "cat"}, "must be a list"),
        ("x", {"classes": {"cat", "dog"}}, "must be a list"),
        ("x", {"labels": [1]}, "for a list or a CSV"),
        (["x/a.jpg"], {"labels": [1, 2]}, "must pair up"),
        (["x/a.jpg", ("x/a.jpg", 1)], {}, "item 1"),
    ],
)
def test_bad_arguments(path, options, problem):
    put("x/a.jpg")
    with pytest.raises(ValueError, match=problem):
        converted(path, **options)


TABLE = "path,label\nimg/a 1.jpg,chat\nimg/é.jpg,élan\nimg/c.jpg,chat\n"
TABLES = {
    "clean": TABLE.encode(),
    "bom and crlf": codecs.BOM_UTF8 + TABLE.replace("\n", "\r\n").encode(),
    "cr": TABLE.replace("\n", "\r").encode(),
    "utf-16 with tabs": TABLE.replace(",", "\t").encode("utf-16"),
    "windows": TABLE.replace(",", ";").replace("/", "\\").encode("cp1252"),
    "spaces and blank rows": TABLE.replace(",", ", ").replace("\n", " \n\n,\n").encode(),
    "no heading": TABLE.partition("\n")[2].encode(),
    "title": f"My photos\n\n{TABLE}".encode(),
    "sep line": f"sep=;\n{TABLE.replace(',', ';')}".encode(),
    "macOS accents": unicodedata.normalize("NFD", TABLE).encode(),
    "gzip": gzip.compress(TABLE.encode()),
    "pandas": ",Class,file,width\n0,chat,img/a 1.jpg,5\n1,élan,img/é.jpg,5\n2,chat,img/c.jpg,5\n".encode(),
    "spaces only": '"img/a 1.jpg" chat\nimg/é.jpg élan\nimg/c.jpg chat'.encode(),
}


@pytest.mark.parametrize("table", TABLES)
@pytest.mark.filterwarnings("ignore:.* is read as cp1252")
def test_tables_as_people_save_them(table):
    put_all("set/img/a 1.jpg", "set/img/é.jpg", "set/img/c.jpg")
    put("set/list.csv", TABLES[table])
    ds = converted("set/list.csv")
    assert column(ds, "path") == ["img/a 1.jpg", "img/é.jpg", "img/c.jpg"]
    assert named_labels(ds) == ["chat", "élan", "chat"]


def test_table_columns_and_roots():
    put_all("img/a.jpg", "img/b.jpg")
    put("lists/cwd.csv", b"img/a.jpg,7.000e+00\nimg/b.jpg,3.0\n")
    assert column(converted("lists/cwd.csv"), "label") == [7, 3]
    put("lists/two.csv", b"id,breed,code\na.jpg,pug,010\nb.jpg,lab,007\n")
    with pytest.raises(sf.SourceError, match="unclear which holds the labels"):
        converted("lists/two.csv", root="img")
    assert named_labels(converted("lists/two.csv", root="img", labels="code")) == ["010", "007"]
    put("lists/paths.txt", b"a.jpg\nb.jpg\n")
    assert list(converted("lists/paths.txt", root="img").schema) == ["image", "path"]


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("path,label\na.jpg,cat\na.jpg,\n", "line 3: the label is missing"),
        ("path,label\n,cat\na.jpg,dog\n", "line 2"),
        ("path,label\ngone,cat\na.jpg,dog\n", "gone: there is no such file"),
        ("photo,breed\ngone,owl\na.jpg,dog\n", "gone: there is no such file"),
        ("photo,breed\n,owl\na.jpg,dog\n", "line 2: the path is missing"),
        ("gone,dog\na.jpg,dog\n", "gone: there is no such file"),
        ("gone.jpg,cat\na.jpg,dog\n", r"gone\.jpg: there is no such file"),
        ("a.jpg,cat\na.jpg,cat,dog\n", "line 2: 3 cells"),
        ('a.jpg,cat\na.jpg,"cat\na.jpg,dog\n', "a quote is not closed"),
        ("a.jpg,0.5\na.jpg,1\n", "not whole numbers: 0.5"),
        ("a.jpg,0\na.jpg,n/a\na.jpg,1\n", "not whole numbers: n/a"),
        ("a.jpg,\na.jpg,cat\n", "line 1: the label is missing"),
        ("x,y\n1,2\n", "path of an image"),
    ],
)
def test_bad_tables(text, problem):
    put("a.jpg")
    put("list.csv", text.encode())
    with pytest.raises(sf.SourceError, match=problem):
        converted("list.csv")


def opened(*arguments, **options):
    return sf.ImageFolder(*arguments, **options).to_source(SourceContext())


def test_the_source_pickles_and_works_from_another_folder(messy):
    source = pickle.loads(pickle.dumps(opened("pets", 8, mode="RGB")))
    os.chdir("pets/cat")
    assert [name for job in source.jobs(2, 7) for name in job().columns["path"]] == messy[2:7]


def test_the_fingerprint_follows_files_labels_and_options():
    put_all("x/a/1.jpg", "x/b/1.jpg")
    variants = [{}, {"size": 8}, {"size": 8, "quality": 50}, {"mode": "L"}, {"classes": ["b", "a"]}]
    prints = [opened("x", **options).fingerprint for options in variants]
    assert opened("x").fingerprint == prints[0]
    prints += [opened(["x/a/1.jpg"], labels=[label]).fingerprint for label in (1, 2)]
    put("x/a/1.jpg", photo(5))
    prints.append(opened("x").fingerprint)
    assert len(set(prints)) == len(prints)


def test_small_files_with_many_pixels_get_short_jobs():
    for n in range(6):
        put(f"x/{n}.png", Pillow.new("1", (1000, 1000)), "PNG")
    source = opened("x", store="raw")
    assert source.record_bytes() == pytest.approx(3e6, rel=0.01)
    assert all(job().columns["image"].values.nbytes <= JOB_BYTES for job in source.jobs(0, 6))


@pytest.mark.slow
def test_the_opencv_photographs():
    paths = sorted(OPENCV.rglob("*.jpg"))
    if not paths:
        pytest.skip("Needs the Debian package opencv-doc.")
    for number, path in enumerate(paths):
        os.makedirs(f"photos/{path.parent.name}", exist_ok=True)
        shutil.copy(path, f"photos/{path.parent.name}/{number}.jpg")
    ds = converted("photos", (48, 64), store="raw")
    assert len(ds) == len(paths)
    batch = ds.read(np.arange(len(ds)))
    assert named_labels(ds) == [name.partition("/")[0] for name in batch["path"]]
    pairs = zip(batch["image"], batch["path"], strict=True)
    errors = [error(pixels, expected(f"photos/{name}", (48, 64))) for pixels, name in pairs]
    # Scaled decoding averages blocks, which differs a little from one bilinear pass in the finest detail.
    assert np.mean(errors) < 2 and max(errors) < 6


@pytest.mark.slow
def test_a_folder_and_a_table_in_a_bucket(messy):
    pytest.importorskip("moto")
    os.remove("pets/cat/deep/16.png")
    messy.remove("cat/deep/16.png")
    local = column(converted("pets", 8), "image")
    with s3_server() as s3:
        bucket = s3.new_bucket()
        for name in [*messy, "cat/Thumbs.db"]:
            s3.put(f"{bucket}/pets/{name}", Path("pets", name).read_bytes())
        s3.put(f"{bucket}/list.csv", "".join(f"pets/{name},{name[:3]}\n" for name in messy).encode())
        for path in (f"{bucket}/pets", f"{bucket}/list.csv", [f"{bucket}/pets/{name}" for name in messy]):
            ds = sf.convert(sf.ImageFolder(path, 8), "out", overwrite=True, storage_options=s3.options())
            assert column(ds, "image") == local


@pytest.mark.slow
def test_the_secrets_in_a_url_are_not_stored(tmp_path):
    put_all("site/a.jpg")
    with WebServer(tmp_path / "site") as web:
        urls = [f"{web.url}/a.jpg?token=secret", f"{web.url}/gone.jpg?token=secret"]
        with pytest.warns(sf.ShardfeedWarning, match=r"gone\.jpg: there is no such file"):
            ds = converted(urls, on_error="skip")
        assert column(ds, "path") == [f"{web.url}/a.jpg"]
    assert error(ds[0]["image"], expected("site/a.jpg")) == 0
