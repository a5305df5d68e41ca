"""What must hold in every trainer, given what `recipes.scenarios` found on two ranks and then alone."""

from recipes import BATCH, EPOCHS, STEPS, STOPS

RECORDS = 29  # The ranks' last batches differ in size.


def flat(batches):
    return [i for batch in batches for i in batch]


def joined(first, second):
    return [mine + theirs for mine, theirs in zip(first, second, strict=True)]


def own_batches(ds, epochs=EPOCHS, **options):
    loader = ds.loader(shuffle=True, x="id", **options)
    return [batch.ravel().tolist() for _ in range(epochs) for batch in loader]


def each_epoch_has_every_record_once_in_a_new_order(ds, first, second, alone):
    steps = joined(first["whole"], second["whole"])
    epochs = [flat(steps[start : start + STEPS]) for start in range(0, len(steps), STEPS)]
    assert [sorted(epoch) for epoch in epochs] == [list(range(len(ds)))] * EPOCHS
    assert len(set(map(tuple, epochs))) == EPOCHS


def resumes_give_the_batches_of_an_unbroken_run(ds, first, second, alone):
    for rank in (first, second):
        assert tuple(map(len, rank["parts"][:-1])) == STOPS
        assert flat(rank["parts"]) == rank["whole"]


def one_process_carries_on_the_global_batches_of_two(ds, first, second, alone):
    before = joined(first["resized"], second["resized"])
    assert len(before) == STOPS[0]
    assert before + alone["resized"] == own_batches(ds, global_batch_size=2 * BATCH)


PROPERTIES = [
    each_epoch_has_every_record_once_in_a_new_order,
    resumes_give_the_batches_of_an_unbroken_run,
    one_process_carries_on_the_global_batches_of_two,
]
