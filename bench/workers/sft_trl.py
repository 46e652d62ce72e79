"""Times TRL's SFTTrainer, set up for a CPU and for the same gradient as Troupe's."""

import json
import sys
import tempfile

import torch
from datasets import Dataset
from transformers import PreTrainedTokenizerFast
from trl import SFTConfig, SFTTrainer

from workers.stored_data_trl import common_settings, train_and_reply

# SmolLM2's own template, with the marks that TRL needs to find the assistant's turns.
TEMPLATE = (
    "<|im_start|>system\nYou are a helpful AI assistant named SmolLM, trained by Hugging Face<|im_end|>\n"
    "{% for message in messages %}{{ '<|im_start|>' + message.role + '\n' }}"
    "{% if message.role == 'assistant' %}{% generation %}{{ message.content + '<|im_end|>\n' }}{% endgeneration %}"
    "{% else %}{{ message.content + '<|im_end|>\n' }}{% endif %}{% endfor %}"
)


def main() -> None:
    request = json.load(sys.stdin)
    torch.set_num_threads(request["threads"])
    tokenizer = PreTrainedTokenizerFast.from_pretrained(request["model"], chat_template=TEMPLATE)
    with tempfile.TemporaryDirectory() as folder:
        settings = SFTConfig(
            **common_settings(request, folder),
            assistant_only_loss=True,
            padding_free=request["padding_free"],
            learning_rate=request["lr"],
        )
        data = Dataset.from_list(request["chats"])
        trainer = SFTTrainer(request["model"], settings, train_dataset=data, processing_class=tokenizer)
        lengths = [len(ids) for ids in trainer.train_dataset["input_ids"]]
        train_and_reply(trainer, lengths, request["batch"])


if __name__ == "__main__":
    main()
