"""Fine-tune a language model on chats with tool calls, through the Transformers Trainer. It stops, and resumes.

Each line of the JSON Lines file holds 'messages', and perhaps 'tools'. Only the assistant's words are learnt.
"""

import chat_standins
import numpy as np
import options
import torch
import transformers

import shardfeed as sf
from shardfeed import transforms as T

NO_LOSS = -100

args = options.parse(
    "a JSON Lines file (default: stand-in chats)",
    rows=600,
    epochs=4,
    model=(None, "a model's folder or name (default: a tiny one with random weights)"),
    length=(192, "the tokens in a packed row"),
    rate=(0.004, "the learning rate; for a trained model, about 0.00002"),
    stop=(10, "the step at which the first run stops"),
)
source = args.data or chat_standins.chats(args.work / "chats.jsonl", args.rows)
pretrained = args.model or chat_standins.tiny_model(args.work / "model")
tokenizer = transformers.AutoTokenizer.from_pretrained(pretrained)


def tokenize(chat, rng):
    """The chat's tokens, and the same as labels with all but the assistant's turns masked."""
    # A message that only calls a tool has null content, which many templates cannot print.
    messages = [message | {"content": message.get("content") or ""} for message in chat["messages"]]

    def text_of(count, **options):
        return tokenizer.apply_chat_template(messages[:count], chat["tools"], tokenize=False, **options)

    text = text_of(len(messages))
    encoded = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
    tokens, starts = np.int32(encoded["input_ids"]), np.array(encoded["offset_mapping"])[:, 0]
    is_reply = np.zeros(len(tokens), bool)
    for turn, message in enumerate(messages):
        if message["role"] == "assistant":
            prompt, answered = text_of(turn, add_generation_prompt=True), text_of(turn + 1)
            if not (text.startswith(answered) and answered.startswith(prompt)):
                raise ValueError("This chat template rewrites earlier turns, so the replies cannot be found.")
            is_reply |= (len(prompt) <= starts) & (starts < len(answered))
    return {"tokens": tokens, "labels": np.where(is_reply, tokens, NO_LOSS)}


whole = {"messages": sf.Json(), "tools": sf.Json()}
chats = sf.convert(source, args.work / "chats", features=whole)
documents = sf.convert(chats, args.work / "tokens", transform=T.PerRecord(tokenize))
train, test = (
    part.pack(["tokens", "labels"], args.length, truncate=True) for part in documents.split(0.9, 0.1)
)
inputs = T.CausalLM("tokens", labels="labels")
print(f"{len(chats):,} chats make {len(train):,} rows to train on")


class StopEarly(transformers.TrainerCallback):
    def on_step_end(self, arguments, state, control, **others):
        if state.global_step == args.stop:
            control.should_save = control.should_training_stop = True


def run(checkpoint=None, callbacks=()):
    """Each run starts from nothing but the files, as a new process would."""
    arguments = transformers.TrainingArguments(
        args.work / "run",
        num_train_epochs=args.epochs,
        learning_rate=args.rate,
        save_strategy="no",
        use_cpu=not torch.cuda.is_available(),
        disable_tqdm=True,
        report_to="none",
    )
    # Many models are saved in bfloat16, which loses small updates and is very slow on most CPUs.
    model = transformers.AutoModelForCausalLM.from_pretrained(pretrained, dtype=torch.float32)
    batches = train.loader(global_batch_size=8, shuffle=True, transform=inputs).torch()
    trainer = transformers.Trainer(model, arguments, train_dataset=batches, callbacks=list(callbacks))
    trainer.train(resume_from_checkpoint=checkpoint)
    return trainer


trainer = run(callbacks=[StopEarly()])
if trainer.state.global_step < trainer.state.max_steps:
    print(f"Stopped after {trainer.state.global_step} of {trainer.state.max_steps} steps")
    trainer = run(checkpoint=args.work / "run" / f"checkpoint-{args.stop}")
    print(f"Resumed, and finished at step {trainer.state.global_step}")

model, right, losses = trainer.model.eval(), [], []
with torch.no_grad():
    for batch in test.loader(8, transform=inputs).torch(device=model.device):
        output, labels = model(**batch), batch["labels"][:, 1:]
        right.append((output.logits[:, :-1].argmax(-1) == labels)[labels != NO_LOSS])
        losses.append(output.loss * len(right[-1]))
right = torch.cat(right)
print(f"Held-out loss: {sum(losses) / len(right):.6f}")
print(f"Held-out accuracy: {right.float().mean():.1%} of the assistant's tokens")
