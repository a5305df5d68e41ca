"""Packed rows in real Transformers models."""

import numpy as np
import pytest

import shardfeed as sf
from shardfeed import transforms as T


@pytest.fixture
def documents(tmp_path):
    rng = np.random.default_rng(0)
    tokens = [rng.integers(0, 50, length).astype(np.uint16) for length in rng.integers(1, 30, 24)]
    labels = [np.where(np.arange(len(one)) < len(one) // 2, -100, one.astype(int)) for one in tokens]
    return sf.convert({"tokens": tokens, "labels": labels}, tmp_path / "documents")


def test_what_it_gives():
    batch = {"t": [[5, 6, 7, 8, -1]], "t/segment": [[1, 1, 2, 2, 0]], "y": [[5, -100, 7, 8, 0]], "other": [1]}
    found = T.CausalLM("t", labels="y")(batch)
    assert {name: one.tolist() for name, one in found.items() if name != "attention_mask"} == {
        "input_ids": [[5, 6, 7, 8, 0]],
        "position_ids": [[0, 1, 0, 1, 0]],
        "labels": [[-100, -100, -100, 8, -100]],
    }
    seen = [np.flatnonzero(query == 0).tolist() for query in found["attention_mask"][0, 0]]
    assert seen == [[0], [0, 1], [2], [2, 3], [4]]


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        ({"t": [[1, 2]]}, r"takes packed rows.*ds.pack\('t', length\)"),
        ({"t": [[1, 2], [3]]}, "expected packed rows of integers"),
        ({"t": [[0.5]], "t/segment": [[1]]}, "expected packed rows of integers"),
    ],
)
def test_mistakes(batch, message):
    with pytest.raises(sf.SchemaError, match=message):
        T.CausalLM("t")(batch)


@pytest.fixture
def transformers(monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    return pytest.importorskip("transformers")


def small_model(transformers, family, attention):
    # Large weights make each token depend strongly on all that it sees.
    sizes = {"vocab_size": 50, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    options = {"max_position_embeddings": 32, "initializer_range": 0.5, "bos_token_id": 0, "eos_token_id": 0}
    own = {"intermediate_size": 32} if family == "llama" else {}
    transformers.set_seed(0)
    config = transformers.AutoConfig.for_model(family, **sizes, **options, **own)
    return transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention).eval()


def summed_loss(model, batches):
    """With the count of the tokens that were predicted."""
    import torch

    total = count = 0
    with torch.no_grad():
        for batch in batches:
            if predicted := int((batch["labels"][:, 1:] != -100).sum()):
                total, count = total + model(**batch).loss.item() * predicted, count + predicted
    return total, count


@pytest.mark.slow
@pytest.mark.parametrize("family", ["gpt2", "llama"])
@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize("flat", [False, True])
@pytest.mark.parametrize("labels", [None, "labels"])
def test_the_loss_of_packed_rows_is_that_of_the_documents_alone(
    transformers, documents, family, attention, flat, labels
):
    import torch

    model = small_model(transformers, family, attention)
    alone = [
        {
            "input_ids": torch.tensor([row["tokens"].tolist()]),
            "labels": torch.tensor([row[labels or "tokens"].tolist()]),
        }
        for row in documents
    ]
    packed = documents.pack(["tokens", "labels"], 32)
    batches = packed.loader(3, transform=T.CausalLM("tokens", labels=labels, flat=flat)).torch()
    assert len(packed) < len(documents) * 0.7
    assert summed_loss(model, batches) == pytest.approx(summed_loss(model, alone), rel=1e-5)


@pytest.mark.slow
def test_flash_attention_finds_the_pieces_of_flat_rows(transformers, documents):
    from transformers.modeling_flash_attention_utils import prepare_fa_kwargs_from_position_ids

    packed = documents.pack("tokens", 16, split=True)[:-1]
    flat = packed.loader(4, transform=T.CausalLM("tokens", flat=True)).torch()
    for batch, plain in zip(flat, packed.loader(4), strict=True):
        (starts, _), _ = prepare_fa_kwargs_from_position_ids(batch["position_ids"])
        assert starts.tolist() == T.cumulative_lengths(plain["tokens/segment"]).tolist()
