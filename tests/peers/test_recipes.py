"""Each recipe reads a row in its data set's shape, which takes a real tokenizer."""

import json

import pytest

from programs import ROOT, TROUPE, run

QUESTION = "What is 6 times 7?"
USER = {"role": "user", "content": QUESTION}
GSM8K = ({"question": QUESTION, "answer": "6*7=<<6*7=42>>42\n#### 42"}, f"{QUESTION} Let's think step by step")
# A row, and what the model must then see.
RECIPES = {
    "skyrl-gsm8k-grpo": GSM8K,
    "skyrl-gsm8k-ppo": GSM8K,
    "slime-glm-z1-9b-ppo": ({"prompt": [USER], "label": "42"}, QUESTION),
    "qwen3-30b-a3b-grpo": ({"prompt": [USER], "label": "42"}, QUESTION),
    "qwen3.5-4b-lora-grpo": (GSM8K[0], QUESTION + r" Write your answer in \boxed{} format."),
    "arctic-lora-sft": ({"prompt": QUESTION, "messages": [USER, {"role": "assistant", "content": "42"}]}, QUESTION),
    "arctic-lora-grpo": (
        {"problem": QUESTION, "solution": r"It is $\boxed{42}$."},
        QUESTION + r" Write your answer in \boxed{} format.",
    ),
}


@pytest.mark.parametrize("recipe", sorted(path.stem for path in (ROOT / "configs/recipes").iterdir()))
def test_a_recipe_reads_its_rows(recipe, checkpoints, tmp_path):
    row, seen = RECIPES[recipe]
    rows = tmp_path / "rows.jsonl"
    rows.write_text(json.dumps(row) + "\n")
    result = run(
        TROUPE,
        "check",
        ROOT / f"configs/recipes/{recipe}.yaml",
        f"model.path={checkpoints('smollm2').folder}",
        f"data={{train: {rows}, eval: {rows}, bad_rows: error}}",
        "cluster={launcher: manual, device_memory_gb: 80}",
        "rollout.max_new_tokens=64",
        # This model's three key/value heads cannot be halved.
        *(f"{role}.tensor_parallel=1" for role in ("policy", "critic", "generator")),
    )
    assert seen in result.stdout
    assert recipe.endswith("sft") or "(correct)" in result.stdout
