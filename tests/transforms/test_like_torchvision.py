"""Each operation on pixels beside torchvision's and Pillow's, and the random choices beside torchvision's."""

import numpy as np
import pytest
from oracle import through_torch, torchvision_transforms
from pictures import photograph, saved, turned
from PIL import Image, ImageOps
from scipy import stats

import shardfeed as sf
from shardfeed import transforms as T
from shardfeed._base.draws import symmetric_beta
from shardfeed._media.pending import Pending
from shardfeed._media.steps import Operation, steps_of

pytestmark = pytest.mark.slow

NAMES = {"NOTHING": "Identity", "SATURATION": "Color"}
NOISE = np.random.default_rng(0).integers(0, 256, (61, 47, 3), np.uint8)


@pytest.fixture(scope="module")
def v2():
    return torchvision_transforms()


@pytest.fixture(scope="module")
def photo():
    return np.asarray(photograph())[130:221, 200:327]


def distance(ours, theirs):
    assert ours.shape == np.shape(theirs)
    return np.abs(ours.astype(float) - theirs).mean()


def one(transform, pixels, rng=None):
    return transform({"image": pixels[None]}, rng)["image"][0]


def their_name(operation):
    name = Operation(int(operation)).name
    return NAMES.get(name, name.title().replace("_", ""))


def their_magnitude(operation, amount):
    if their_name(operation) in ("Brightness", "Color", "Contrast", "Sharpness"):
        return amount - 1
    return amount / 255 if operation == Operation.SOLARIZE else amount


def their_steps(v2, steps, image):
    for operation, amount in steps.tolist():
        name, magnitude = their_name(operation), their_magnitude(operation, amount)
        image = v2.RandAugment()._apply_image_or_video_transform(
            image, name, magnitude, "nearest", {"others": None}
        )
    return image


@pytest.mark.parametrize("transform", [T.RandAugment("image", 1), T.TrivialAugment("image")], ids=repr)
@pytest.mark.parametrize("kind", ["photo", "grey", "noise"])
def test_each_operation_of_a_policy(v2, photo, transform, kind):
    pixels = {"photo": photo, "grey": photo[..., 1:2] // 2 + 30, "noise": NOISE}[kind]
    pending = transform.draft({"image": np.stack([pixels] * 150)}, np.random.default_rng(0))["image"]
    assert len(set(pending.steps[:, 0, 0])) == 14
    for steps, ours in zip(pending.steps, pending.finished(), strict=True):
        of_tensor = through_torch(lambda image, steps=steps: their_steps(v2, steps, image), pixels)
        of_pillow = np.reshape(their_steps(v2, steps, Image.fromarray(pixels.squeeze())), pixels.shape)
        # Where a shear falls exactly between two pixels, these two differ from each other.
        assert min(distance(ours, of_tensor), distance(ours, of_pillow)) < 0.5, steps


@pytest.mark.parametrize("name", ["RandAugment", "TrivialAugmentWide"])
def test_the_policies_have_the_same_operations_and_magnitudes(v2, name):
    policies = [T.RandAugment("image", 3, magnitude) for magnitude in range(31)]
    policies = policies if name == "RandAugment" else [T.TrivialAugment("image")] * 31
    rng, found = np.random.default_rng(0), {}
    for number, policy in enumerate(policies):
        steps = policy.draft({"image": np.zeros((1000, 50, 70, 1), np.uint8)}, rng)["image"].steps.reshape(
            -1, 2
        )
        assert stats.chisquare(np.unique(steps[:, 0], return_counts=True)[1]).pvalue > 1e-4
        for operation, amount in np.unique(steps, axis=0).tolist():
            key = their_name(operation), number if name == "RandAugment" else None
            found.setdefault(key, set()).add(their_magnitude(operation, amount))
    space = getattr(v2, name)._AUGMENTATION_SPACE
    assert {operation for operation, _ in found} == set(space)
    for (operation, number), ours in found.items():
        magnitudes, signed = space[operation][0](31, 50, 70), space[operation][1]
        theirs = (
            np.zeros(1)
            if magnitudes is None
            else magnitudes.numpy()[slice(None) if number is None else [number]]
        )
        theirs = np.trunc(theirs + 1e-4) if "Translate" in operation else theirs
        assert sorted(ours) == pytest.approx(np.unique([theirs, -theirs] if signed else theirs), abs=1e-4)


def test_steps_that_share_a_table_give_what_they_give_one_by_one(photo):
    tones = [(Operation.BRIGHTNESS, 0.7), (Operation.CONTRAST, 1.4), (Operation.SOLARIZE, 150)]
    tones += [(Operation.POSTERIZE, 5), (Operation.AUTO_CONTRAST, 0), (Operation.EQUALIZE, 0)]
    orders = np.array(tones)[np.random.default_rng(0).integers(0, 6, (60, 4))]
    steps = steps_of(orders[..., 0], orders[..., 1])
    together = apart = Pending.decoded(np.stack([photo] * 60))
    for number in range(4):
        apart = apart.retouched(steps[:, number : number + 1].copy(), np.uint8).settled()
    assert np.array_equal(together.retouched(steps, np.uint8).finished(), apart.finished())


@pytest.mark.parametrize("scale", [np.uint8(1), np.float32(1 / 255)], ids=["bytes", "floats"])
def test_grey_solarizing_and_blur(v2, photo, scale):
    F = v2.functional
    cases = [(T.Grayscale("image"), lambda image: F.rgb_to_grayscale(image, 3))]
    cases += [(T.Solarize("image", 99.5), lambda image: F.solarize(image, 99.5 * float(scale)))]
    cases += [
        (T.GaussianBlur("image", sigma), lambda image, sigma=sigma: F.gaussian_blur(image, 41, sigma))
        for sigma in (0.1, 0.6, 2.0, 5.0)
    ]
    for pixels in (photo * scale, NOISE * scale):
        for ours, theirs in cases:
            assert distance(one(ours, pixels), through_torch(theirs, pixels)) < 0.2 * scale, ours
    assert np.array_equal(one(T.Solarize("image"), photo), ImageOps.solarize(Image.fromarray(photo)))


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic", "nearest"])
@pytest.mark.parametrize("size", [(224, 224), (96, 130), (700, 333), (25, 31), (3, 2)], ids=str)
def test_interpolation(interpolation, size):
    resize, kernel = (
        T.Resize("image", size, interpolation=interpolation),
        Image.Resampling[interpolation.upper()],
    )
    # Odd sides keep most centres from falling exactly between two pixels.
    for image in (photograph().crop((0, 0, 631, 419)), Image.fromarray(NOISE)):
        theirs, pixels = image.resize(size[::-1], kernel), np.asarray(image)
        limit = 1 if interpolation != "nearest" or image.height == 61 else 0.2
        assert distance(one(resize, pixels), theirs) < limit
        assert distance(one(resize, pixels.astype(np.float32)), theirs) < limit
    file = saved(photograph().crop((0, 0, 631, 419)), quality=90, exif=turned(7))
    decoded = T.Decode("image", sf.Image())({"image": [file]})["image"][0]
    fused = T.apply([T.Decode("image", sf.Image()), resize], {"image": [file]})["image"][0]
    assert distance(fused, one(resize, decoded)) <= (0 if interpolation == "nearest" else 1)


def test_bicubic_does_not_wrap_around_in_other_types():
    edges = np.tile(np.uint16([0, 0, 0, 65535, 65535, 65535]), (6, 1))[..., None]
    row = one(T.Resize("image", 20, interpolation="bicubic"), edges)[0, :, 0].astype(int)
    assert row[0] == 0 and row[-1] == 65535 and (np.diff(row) >= 0).all()


def test_erased_rectangles_are_distributed_alike(v2):
    import torch

    torch.manual_seed(0)
    white = np.ones((1500, 40, 60, 1), np.uint8)
    ours = T.RandomErasing("image", 0.5)({"image": white}, np.random.default_rng(0))["image"]
    theirs = np.stack([through_torch(v2.RandomErasing(0.5), pixels) for pixels in white])

    def measures(images):
        rows, columns = (images[..., 0] == 0).any(axis=2), (images[..., 0] == 0).any(axis=1)
        assert np.array_equal(rows[:, :, None] & columns[:, None], images[..., 0] == 0)
        return rows.sum(1), columns.sum(1), rows.argmax(1), columns.argmax(1)

    for own, other in zip(measures(ours), measures(theirs), strict=True):
        assert stats.ks_2samp(own, other).pvalue > 0.001


@pytest.mark.parametrize("name", ["MixUp", "CutMix"])
def test_mixed_labels_are_distributed_alike(v2, name):
    import torch

    torch.manual_seed(0)
    batch = {"image": np.zeros((2000, 20, 30, 1), np.uint8), "label": np.arange(2000) % 2}
    mix = T.MixUp("image", "label", 2, **{"cutmix": 0} if name == "MixUp" else {"alpha": 0, "cutmix": 0.8})
    ours = mix(batch, np.random.default_rng(0))["label"][::2, 0]
    their_mix, pair = (
        getattr(v2, name)(alpha=0.8, num_classes=2),
        (torch.zeros(2, 1, 20, 30), torch.arange(2)),
    )
    assert stats.ks_2samp(ours, [float(their_mix(*pair)[1][0, 0]) for _ in range(1000)]).pvalue > 0.001


@pytest.mark.parametrize("alpha", [0.2, 0.8, 1, 30])
def test_shares_have_the_beta_distribution(alpha):
    first, second = np.random.default_rng(0).random((2, 20_000))
    shares = symmetric_beta(np.full(20_000, alpha), first, second)
    assert stats.kstest(shares, stats.beta(alpha, alpha).cdf).pvalue > 0.001
