"""Times TRL's SFTTrainer, set up for a CPU and for the same gradient as Troupe's."""

import itertools
import json
import sys
import tempfile

import torch
from datasets import Dataset
from transformers import PreTrainedTokenizerFast
from trl import SFTConfig, SFTTrainer

from workers.precision import trl_precision
from workers.train_trl import StepClock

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
    clock = StepClock()
    with tempfile.TemporaryDirectory() as folder:
        settings = SFTConfig(
            output_dir=folder,
            num_train_epochs=1,
            train_sampling_strategy="sequential",
            assistant_only_loss=True,
            max_length=None,
            per_device_train_batch_size=request["micro_batch"],
            gradient_accumulation_steps=request["batch"] // request["micro_batch"],
            padding_free=request["padding_free"],
            learning_rate=request["lr"],
            lr_scheduler_type="constant",
            # TRL's defaults suit a GPU. Here they would recompute every layer.
            use_cpu=True,
            **trl_precision(request["precision"]),
            activation_checkpointing=False,
            optim="adamw_torch_fused",
            report_to="none",
            save_strategy="no",
            logging_steps=1,
            disable_tqdm=True,
        )
        data = Dataset.from_list(request["chats"])
        trainer = SFTTrainer(
            request["model"], settings, train_dataset=data, processing_class=tokenizer, callbacks=[clock]
        )
        trainer.train()
    lengths = [len(ids) for ids in trainer.train_dataset["input_ids"]]
    reply = {
        "seconds": [end - start for start, end in itertools.pairwise(clock.marks)],
        "tokens": [sum(batch) for batch in itertools.batched(lengths, request["batch"], strict=True)],
        "losses": [row["loss"] for row in trainer.state.log_history if "loss" in row],
    }
    print(json.dumps(reply))


if __name__ == "__main__":
    main()
