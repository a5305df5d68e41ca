"""One small dataset, saved in each format that `sf.open` has to convert. Each has the feature `id`."""

import io
import tarfile

import h5py
import numpy as np
import pandas as pd
import zarr
from PIL import Image

COUNT = 300


def table(ids):
    return pd.DataFrame({"id": ids, "size": ids / 4})


def parquet(folder, ids):
    table(ids).to_parquet(folder / "data.parquet", row_group_size=70)
    return folder / "data.parquet"


def csv(folder, ids):
    table(ids).to_csv(folder / "data.csv", index=False)
    return folder / "data.csv"


def gzip_csv(folder, ids):
    table(ids).to_csv(folder / "data.csv.gz", index=False)
    return folder / "data.csv.gz"


def json_lines_in_a_folder(folder, ids):
    (folder / "logs").mkdir(exist_ok=True)
    for number, part in enumerate(np.array_split(ids, 3)):
        table(part).to_json(folder / f"logs/{number}.jsonl", orient="records", lines=True)
    return folder / "logs"


def workbook(folder, ids):
    table(ids).to_excel(folder / "data.xlsx", index=False)
    return folder / "data.xlsx"


def compressed_npz(folder, ids):
    np.savez_compressed(folder / "data.npz", id=ids)
    return folder / "data.npz"


def npz_in_fortran_order(folder, ids):
    np.savez(folder / "data.npz", id=ids, x=np.asfortranarray(np.ones((len(ids), 3))))
    return folder / "data.npz"


def chunked_hdf5(folder, ids):
    with h5py.File(folder / "data.h5", "w") as file:
        file.create_dataset("id", data=ids, chunks=(64,), compression="gzip")
    return folder / "data.h5"


def zarr_store(folder, ids):
    zarr.open_group(folder / "data.zarr", mode="w").create_array("id", data=ids, chunks=(64,))
    return folder / "data.zarr"


def png(value):
    Image.new("RGB", (6, 4), (value % 256, 0, 0)).save(stream := io.BytesIO(), "PNG")
    return stream.getvalue()


def pictures(folder, ids):
    (folder / "pictures").mkdir(exist_ok=True)
    names = [f"{row}.png" for row in range(len(ids))]
    for name, value in zip(names, ids, strict=True):
        (folder / "pictures" / name).write_bytes(png(int(value)))
    pd.DataFrame({"file_name": names, "id": ids}).to_csv(folder / "pictures/metadata.csv", index=False)
    return folder / "pictures"


def tar(folder, ids):
    with tarfile.open(folder / "data.tar", "w") as archive:
        for row, value in enumerate(ids):
            for extension, data in {"id": str(value).encode(), "png": png(int(value))}.items():
                member = tarfile.TarInfo(f"{row:04d}.{extension}")
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
    return folder / "data.tar"


SAVERS = [
    parquet,
    csv,
    gzip_csv,
    json_lines_in_a_folder,
    workbook,
    compressed_npz,
    npz_in_fortran_order,
    chunked_hdf5,
    zarr_store,
    pictures,
    tar,
]
