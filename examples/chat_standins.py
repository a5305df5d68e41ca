"""Generated chats, and a tiny untrained model with a chat template, for `chat_finetuning.py`."""

import json

import tokenizers
import transformers
from standins import announce, made_once

TEMPLATE = (
    "{% for message in messages %}[{{ message.role }}]{{ message.content }}"
    "{% for call in message.tool_calls %}{{ call.function | tojson }}{% endfor %}[end]{% endfor %}"
    "{% if add_generation_prompt %}[assistant]{% endif %}"
)
CALLS = {
    "Weather in {}?": lambda city: {"name": "sky", "arguments": {"at": city}},
    "Trains to {}?": lambda city: {"name": "rail", "arguments": {"at": [city], "n": 2}},
}


@made_once
def chats(path, rows):
    """Most call a tool, whose arguments differ in keys and in types."""
    rng = announce(f"{rows:,} short chats about the weather and trains")
    with open(path, "w") as file:
        for _ in range(rows):
            question, city = rng.choice([*CALLS, "Hello from {}!"]), str(rng.choice(["Oslo", "Lima", "Kyiv"]))
            chat = {"messages": [{"role": "user", "content": question.format(city)}]}
            if question in CALLS:
                call = CALLS[question](city)
                chat["tools"] = [{"type": "function", "function": {"name": call["name"]}}]
                chat["messages"] += [
                    {
                        "role": "assistant",
                        "content": None,
                        "tool_calls": [{"type": "function", "function": call}],
                    },
                    {"role": "tool", "content": str(rng.integers(100))},
                ]
            chat["messages"].append({"role": "assistant", "content": "Glad to help."})
            print(json.dumps(chat), file=file)
    return path


def tiny_model(folder):
    """Its tokens are bytes, and the marks of the template."""
    byte_level = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    vocabulary = {symbol: number for number, symbol in enumerate(sorted(byte_level.alphabet()))}
    plain = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    plain.pre_tokenizer = byte_level
    plain.add_special_tokens(["[user]", "[assistant]", "[tool]", "[end]"])
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=plain, chat_template=TEMPLATE)
    tokenizer.save_pretrained(folder)
    sizes = {"hidden_size": 48, "intermediate_size": 96, "num_hidden_layers": 1, "num_attention_heads": 2}
    transformers.set_seed(0)
    transformers.LlamaForCausalLM(
        transformers.LlamaConfig(vocab_size=len(tokenizer), **sizes)
    ).save_pretrained(folder)
    return folder
