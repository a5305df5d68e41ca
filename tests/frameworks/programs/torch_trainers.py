"""Every PyTorch trainer, in one launch. test_trainers.py checks what it reports."""

import functools
import gc
import os
import warnings

import lightning
import numpy as np
import recipes
import torch
import torch.distributed as dist
import torch_agreement
import torch_ddp
from accelerate import Accelerator, DataLoaderConfiguration, skip_first_batches
from accelerate.data_loader import prepare_data_loader
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader
from transformers import Trainer, TrainingArguments
from transformers.trainer_utils import get_last_checkpoint

import shardfeed as sf

WORKERS = "DataLoader(loader.torch(), batch_size=None, num_workers=2)"
gc.freeze()  # So that collecting between runs, and looking through the heap, are quick.
RANK, PORTS = recipes.fork_ranks()
RANKS = len(PORTS)
if RANKS > 1:  # As in a pod, whose RANK is not that of the process.
    os.environ.update(LOCAL_RANK=str(RANK), RANK="0", WORLD_SIZE="1", ACCELERATE_USE_CPU="true")
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(PORTS[0]))
ds, found = sf.open(os.path.abspath("ds")), {}
run_recipe = functools.partial(
    recipes.run_recipe, torch=torch, DataLoader=DataLoader, StatefulDataLoader=StatefulDataLoader
)


def barrier():
    gc.collect()
    if RANKS > 1:
        dist.barrier()


def check(name, train, *changes, own_folder=True, **options):
    train = functools.partial(train, changes=changes)
    found[name] = recipes.scenarios(name, train, ds.select("id"), barrier, own_folder, **options)


class Module(lightning.LightningModule):
    def __init__(self, step):
        super().__init__()
        self.step, self.weight = step, torch.nn.Parameter(torch.zeros(1))

    def training_step(self, batch):
        self.step(batch["id"])
        assert ids(ds[:2].loader(1, world_size=1)) == [[0], [1]]  # Another loader is left alone.
        return self.weight.sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


class Scheduled(Module):
    """This has Lightning set the data up before it reads the checkpoint, and never load the loader's state."""

    def configure_optimizers(self):
        assert self.trainer.estimated_stepping_batches == recipes.EPOCHS * recipes.STEPS
        return super().configure_optimizers()


def in_lightning(loader, step, changes, kind=Module):
    options = {"accelerator": "cpu", "devices": RANKS, "logger": False, "enable_progress_bar": False}
    names = {"lightning": lightning, "ModelCheckpoint": lightning.pytorch.callbacks.ModelCheckpoint}
    run_recipe("Lightning", changes, loader=loader, module=kind(step), options=options, **names)


def in_loop(loader, step, changes, title="A loop", **names):
    run_recipe(title, changes, loader=loader, step=lambda batch: step(batch["id"]), **names)


def in_accelerate(loader, step, changes, **options):
    def together(ids):  # As gradients would keep them.
        if RANKS > 1:
            dist.barrier()
        step(ids)

    in_loop(loader, together, changes, "Accelerate", accelerator=accelerator(**options))


def accelerator(**options):
    return Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(**options))


class Model(torch.nn.Linear):
    def __init__(self, step):
        super().__init__(1, 1, bias=False)
        self.step = step

    def forward(self, id, tokens=None):
        self.step(id)
        return {"loss": self.weight.sum(), "ids": id}


class MeanLabel(torch.nn.Linear):
    def forward(self, labels):
        return {"loss": labels.float().mean() + 0 * self.weight.sum(), "doubled": 2 * labels}


def trainer_options(**options):
    backend = "gloo" if RANKS > 1 else None
    return {"use_cpu": True, "report_to": [], "disable_tqdm": True, "ddp_backend": backend, **options}


class Unprepared(Trainer):
    def get_train_dataloader(self):
        return DataLoader(self.train_dataset, batch_size=None)


def in_trainer(loader, step, changes, kind=Trainer, **options):
    os.makedirs("run", exist_ok=True)
    names = {"Trainer": kind, "TrainingArguments": TrainingArguments}
    names |= {"get_last_checkpoint": get_last_checkpoint, "options": trainer_options(**options)}
    run_recipe("The Transformers Trainer", changes, loader=loader, model=Model(step), **names)


def trainer(step, collator=None, **options):
    arguments = TrainingArguments("out", save_strategy="no", num_train_epochs=1, **trainer_options())
    return Trainer(Model(step), arguments, collator, **options)


class Mine(torch.utils.data.IterableDataset):
    def __init__(self, loader):
        self.loader = loader

    def __iter__(self):
        yield from self.loader

    def state_dict(self):
        return self.loader.state_dict()

    def load_state_dict(self, state):
        self.loader.load_state_dict(state)


def ids(batches):
    return [batch["id"].tolist() for batch in batches]


def padded(records):
    tokens = torch.nn.utils.rnn.pad_sequence([record["tokens"] for record in records], batch_first=True)
    return {"id": torch.stack([record["id"] for record in records]), "tokens": tokens}


# Lightning is first, so that its loader is made before the process group, while RANK is that of a pod.
shared = functools.partial(check, own_folder=False)
shared("Lightning", in_lightning)
shared("Lightning, workers", in_lightning, ("loader.torch()", WORKERS))
shared("Lightning, StatefulDataLoader", in_lightning, ("loader.torch()", f"Stateful{WORKERS}"))
shared("Lightning, scheduled", functools.partial(in_lightning, kind=Scheduled))
at_ends = ("every_n_train_steps=EVERY, ", "")
shared("Lightning, saved by epoch", in_lightning, ("loader.torch()", WORKERS), at_ends, stops=(5, 4))

if RANKS > 1:
    found["DistributedDataParallel"] = torch_ddp.train_and_resume(RANK)
check("a loop", in_loop)
check("workers", in_loop, ("loader.torch() ", WORKERS))
stateful = functools.partial(in_loop, title="StatefulDataLoader", Mine=Mine)
check("StatefulDataLoader", stateful, ("num_workers=2", "num_workers=0"))
check("StatefulDataLoader, workers", stateful)
check("StatefulDataLoader, own dataset", stateful, ("loader.torch()", "Mine(loader)"))

if RANKS > 1:
    os.environ.update(RANK=str(RANK), WORLD_SIZE=str(RANKS))
unregistered = ("accelerator.register_for_checkpointing(loader)", "")
endless = ("for epoch in range(loader.epoch, EPOCHS):", "while loader.epoch < EPOCHS:")
shared("Accelerate", in_accelerate)
shared("Accelerate, workers", in_accelerate, ("None", "None, num_workers=2, persistent_workers=True"))
shared("Accelerate, no dispatch", functools.partial(in_accelerate, dispatch_batches=False))
shared(
    "Accelerate, stateful",
    functools.partial(in_accelerate, use_stateful_dataloader=True),
    unregistered,
    endless,
)
shared("Trainer", in_trainer)
shared("Trainer, own DataLoader", functools.partial(in_trainer, kind=Unprepared))
first = ("train_dataset", "data_collator=lambda batches: batches[0], train_dataset")
shared("Trainer, whole batches", functools.partial(in_trainer, per_device_train_batch_size=1), first)


def evaluated(rows, own, **options):
    """The loss, the predictions and the count of samples that the Trainer finds for the first rows."""
    arguments = TrainingArguments("out", per_device_eval_batch_size=5, **trainer_options(**options))
    batches = ds[:rows].rename({"id": "labels"}).loader(**own, x=["labels"]).torch()
    judge = Trainer(MeanLabel(1, 1), arguments)
    output = judge.predict(batches)
    samples = judge.num_examples(judge.get_test_dataloader(batches))
    return [judge.evaluate(batches)["eval_loss"], np.ravel(output.predictions).tolist(), samples]


if RANKS == 1:
    inner = ds.select("id").loader(2)
    next(iter(accelerator().prepare(DataLoader(Mine(inner), batch_size=None))))
    found["read ahead"] = recipes.refusal(inner.state_dict)
found["evaluated"] = [
    evaluated(29, {"batch_size": 4}),
    evaluated(25, {"batch_size": 4, "shuffle": True, "world_size": 1}),
    evaluated(1, {"batch_size": 4}),
    evaluated(29, {"global_batch_size": 4}, dataloader_num_workers=1),
    evaluated(
        29, {"batch_tokens": 21, "bucket_by": "tokens"}, accelerator_config={"dispatch_batches": False}
    ),
]
default = {"shuffle": None, "stops": recipes.STOPS}
shared("Lightning, default", in_lightning, **default)
shared("Lightning, default, workers", in_lightning, ("loader.torch()", WORKERS), **default)
shared("Trainer, default", in_trainer, **default)


class Judge(Module):
    def validation_step(self, batch):
        self.log("id", batch["id"].float().sum(), reduce_fx="sum", sync_dist=True)

    def predict_step(self, batch):
        return batch["id"].tolist()


both, step = ds.select("id").loader(recipes.BATCH).torch(), recipes.Steps()
quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
judge = lightning.Trainer(accelerator="cpu", devices=RANKS, max_epochs=2, val_check_interval=2, **quiet)
judge.fit(Judge(step), both, both)
found["validated"] = [step.seen, float(judge.callback_metrics["id"]), judge.predict(Judge(step), both)]

if RANKS > 1:
    found["confirmed"] = torch_agreement.outcomes(ds.select("id"), RANK)
    prepared = accelerator().prepare(
        DataLoader(ds.loader(recipes.BATCH, shuffle=True).torch(), batch_size=None)
    )
    prepared.set_epoch(1)
    found["skipped"] = ids(skip_first_batches(prepared, 1)) + ids(prepared)
    found["length"] = len(prepared)

    gathering, found["gathered"] = accelerator(), []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for batch in gathering.prepare(DataLoader(ds.select("id").loader(3).torch(), batch_size=None)):
            found["gathered"] += gathering.gather_for_metrics(batch["id"]).tolist()
        gathering, found["gathered, no dispatch"] = accelerator(dispatch_batches=False), []
        for batch in gathering.prepare(DataLoader(ds.select("id").loader(3).torch(), batch_size=None)):
            found["gathered, no dispatch"] += gathering.gather_for_metrics(batch["id"]).tolist()
    found["warnings while gathering"] = [
        str(one.message) for one in caught if one.category is sf.ShardfeedWarning
    ]
    dealt = DataLoader(ds.select("id")[:16].loader(2, shuffle=True, world_size=1).torch(), batch_size=None)
    found["dealt"] = ids(accelerator().prepare(dealt))

    predicted = trainer(lambda _: None, padded).predict(ds.loader(3).torch()).predictions
    found["predicted"] = np.ravel(predicted[-1] if isinstance(predicted, tuple) else predicted).tolist()
    buckets, step = ds.loader(batch_tokens=24, bucket_by="tokens", shuffle=True), recipes.Steps()
    trainer(step, padded, train_dataset=buckets.torch()).train()
    found["buckets"] = step.seen

    wrapped = accelerator().prepare(DataLoader(Mine(ds.loader(2)), batch_size=None))
    found["wrapped"] = recipes.refusal(lambda: next(iter(wrapped))) if RANK == 0 else None
    mistaken = trainer(
        step := recipes.Steps(), lambda records: records[0], train_dataset=ds.loader(2).torch()
    )
    found["collator"] = recipes.refusal(mistaken.train)

    split = DataLoader(ds.loader(2, rank=RANK, world_size=2).torch())
    found["split"] = recipes.refusal(lambda: list(accelerator(split_batches=True).prepare(split)))
    saved, loader = (ds[:8].select("id").loader(4, shuffle=True, world_size=size) for size in (1, None))
    saved.set_epoch(2, step=1)
    loader.load_state_dict(saved.state_dict())
    split = accelerator(split_batches=True).prepare(DataLoader(loader.torch(), collate_fn=lambda one: one[0]))
    found["split resumed"] = [len(split), ids(split) + ids(split)]
    whole = DataLoader(ds[:8].select("id").loader(4, world_size=1).torch(), batch_size=4)
    found["split whole"] = ids(accelerator(split_batches=True).prepare(whole))

    mesh = dist.device_mesh.init_device_mesh("cpu", (1, 2), mesh_dim_names=("dp", "tp"))
    groups = {"dp": mesh["dp"], "tp": mesh["tp"], "both": mesh, "group": mesh.get_group("tp")}
    found["groups"] = {name: ids(ds[:4].loader(4, group=group)) for name, group in groups.items()}

    found["replicas"] = {}
    for axis, dispatches in [("tp", False), ("cp", False), ("tp", True)]:
        given = DataLoader(ds.select("id").loader(8, shuffle=True).torch(), batch_size=None)
        options = {"dispatch_batches": dispatches, "put_on_device": True}
        mesh = dist.device_mesh.init_device_mesh("cpu", (2,), mesh_dim_names=(axis,))
        prepared = prepare_data_loader(given, torch.device("cpu"), torch_device_mesh=mesh, **options)
        found["replicas"][f"{axis}, {dispatches}"] = [len(prepared), ids(prepared)]
    strategy = lightning.fabric.strategies.ModelParallelStrategy(lambda model, mesh: model, 1, 2)
    fabric = lightning.Fabric(accelerator="cpu", devices=2, strategy=strategy)
    fabric.launch()
    prepared = fabric.setup_dataloaders(
        DataLoader(ds.loader(8, shuffle=True, x=["id"]).torch(), batch_size=None)
    )
    found["replicas"]["Fabric"] = [len(prepared), ids(prepared)]
    dist.destroy_process_group()
recipes.report(found)
