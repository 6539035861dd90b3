"""A few steps of TRL's own trainers, on CPU. `python scripts/run.py trainers` runs them."""

import math
import subprocess
import sys

import pytest

import agentnet_wm as wm
from tests.test_docs import blocks

pytestmark = [pytest.mark.trainers, pytest.mark.filterwarnings("ignore:Left out of")]

FETCH = """
from huggingface_hub import snapshot_download
files = ["config.json", "model.safetensors", "tokenizer*.json", "vocab.json", "merges.txt"]
print(snapshot_download("distilbert/distilgpt2", allow_patterns=files))
"""
CHAT = (
    "{% for turn in messages %}{{ turn.role }}:\n"
    "{% if turn.content is string %}{{ turn.content }}{% else %}{% for block in turn.content %}"
    "{{ '<image>' if block.type == 'image' else block.text }}{% endfor %}{% endif %}<|endoftext|>"
    "{% endfor %}{% if add_generation_prompt %}{{ 'assistant:\\n' }}{% endif %}"
).replace(":\n", "{{ ':\\n' }}")


@pytest.fixture(scope="module")
def folder(outside_environment):
    done = subprocess.run([sys.executable, "-c", FETCH], env=outside_environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.fixture
def tokenizer(folder):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(folder, pad_token="<|endoftext|>", chat_template=CHAT)


def trained(model, processor, rows, out, rate, steps=6):
    from trl import SFTConfig, SFTTrainer

    options = {"max_steps": steps, "per_device_train_batch_size": 2, "learning_rate": rate, "logging_steps": 1}
    options |= {"max_length": None, "use_cpu": True, "bf16": False, "report_to": "none", "save_strategy": "no"}
    trainer = SFTTrainer(model, SFTConfig(out, **options), train_dataset=rows, processing_class=processor)
    batch = next(iter(trainer.get_train_dataloader()))
    trainer.train()
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    assert len(losses) == steps
    assert all(map(math.isfinite, losses))
    assert min(losses[3:]) < losses[0]
    return batch


def supervised(batch, tokenizer):
    return {tokenizer.decode(labels[labels != -100], skip_special_tokens=True) for labels in batch["labels"]}


def answers(rows):
    contents = (row["completion"][0]["content"] for row in rows)
    return {content if isinstance(content, str) else content[0]["text"] for content in contents}


@pytest.mark.parametrize("streaming", [False, True])
def test_a_language_model_learns_the_diffs_alone(data, folder, tokenizer, tmp_path, streaming):
    from transformers import AutoModelForCausalLM

    rows = data.filter(split="train").prompts("tree_to_diff", streaming=streaming)
    batch = trained(AutoModelForCausalLM.from_pretrained(folder), tokenizer, rows, tmp_path, 2e-4)
    assert supervised(batch, tokenizer) <= answers(rows)


def test_the_manuals_grpo_run_is_paid_by_the_reward(data, folder, tokenizer, tmp_path):
    from transformers import AutoModelForCausalLM
    from trl import GRPOConfig

    # A model this small writes no diff by itself, so it is first taught to say that little changes.
    train, network = data.filter(split="train"), AutoModelForCausalLM.from_pretrained(folder)
    trained(network, tokenizer, train.prompts("tree_to_diff"), tmp_path, 1e-3, steps=30)
    options = {"max_steps": 2, "per_device_train_batch_size": 8, "num_generations": 4, "max_completion_length": 24}
    config = GRPOConfig(
        tmp_path, **options, use_cpu=True, bf16=False, report_to="none", save_strategy="no", logging_steps=1
    )
    [example] = (each for each in blocks("docs/world-models.md", "py") if "GRPO" in each)
    exec(example, names := {"wm": wm, "train": train, "network": network, "config": config, "tokenizer": tokenizer})
    paid = [entry["rewards/next_state/mean"] for entry in names["trainer"].state.log_history if "reward" in entry]
    assert len(paid) == 2 and 0 < max(paid) <= 1


@pytest.mark.parametrize(
    ("task", "streaming", "images"),
    [
        ("screen_to_diff", False, 1),
        ("screen_to_diff", True, 1),
        ("screens_to_action", False, 2),
        ("choose_outcome", False, 3),
    ],
)
def test_a_vision_language_model_learns_from_the_screens(data, tokenizer, tmp_path, task, streaming, images):
    import transformers as hf

    hf.set_seed(0)
    tokenizer.add_special_tokens({"additional_special_tokens": ["<image>"]})
    pictures = hf.CLIPImageProcessorPil(size={"height": 32, "width": 32}, do_center_crop=False)
    patches = {"patch_size": 16, "vision_feature_select_strategy": "default", "num_additional_image_tokens": 1}
    processor = hf.LlavaProcessor(pictures, tokenizer, chat_template=CHAT, **patches)
    tiny = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = hf.LlavaConfig(
        vision_config=hf.CLIPVisionConfig(image_size=32, patch_size=16, **tiny),
        text_config=hf.LlamaConfig(vocab_size=len(tokenizer), **tiny),
        image_token_index=tokenizer.convert_tokens_to_ids("<image>"),
    )
    model = hf.LlavaForConditionalGeneration(config)
    [(name, start)] = [
        (name, weights.clone()) for name, weights in model.named_parameters() if "patch_embedding" in name
    ]

    rows = data.filter(split="train").prompts(task, (32, 32), coordinates="0-1000", choices=2, streaming=streaming)
    batch = trained(model, processor, rows, tmp_path, 1e-2)
    assert batch["pixel_values"].shape == (2 * images, 3, 32, 32)
    assert supervised(batch, tokenizer) <= answers(rows)
    assert not model.get_parameter(name).equal(start)
