"""Teach a small language model the answers in a file, with LoRA and Hugging Face's Trainer.

Nothing here is about dtrain: the script also runs under `python` and `torchrun`. It takes every
flag of the Trainer's, such as --max_steps.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    DataCollatorForSeq2Seq,
    HfArgumentParser,
    Trainer,
    TrainingArguments,
    set_seed,
)

NOT_SCORED = -100


@dataclass
class Task:
    model: str = "distilbert/distilgpt2"
    questions: Path = Path("questions.jsonl")


def prompt_for(question: str) -> str:
    return f"Question: {question}\nAnswer:"


def encode(tokenizer: Any, question: str, answer: str) -> dict[str, list[int]]:
    """Only the answer is scored, so that the model does not learn to ask."""
    prompt = tokenizer(prompt_for(question)).input_ids
    reply = tokenizer(f" {answer}", add_special_tokens=False).input_ids + [tokenizer.eos_token_id]
    return {"input_ids": prompt + reply, "labels": [NOT_SCORED] * len(prompt) + reply}


def main() -> None:
    parser = HfArgumentParser((Task, TrainingArguments))
    parser.set_defaults(use_cpu=not torch.cuda.is_available(), ddp_find_unused_parameters=False)
    task, training = parser.parse_args_into_dataclasses()
    set_seed(training.seed)

    tokenizer = AutoTokenizer.from_pretrained(task.model)
    tokenizer.pad_token = tokenizer.eos_token
    lines = task.questions.read_text(encoding="utf-8-sig").splitlines()
    samples = [encode(tokenizer, **json.loads(line)) for line in lines if line.strip()]
    adapter = LoraConfig(task_type="CAUSAL_LM", r=16, lora_alpha=32, target_modules="all-linear")
    model = get_peft_model(AutoModelForCausalLM.from_pretrained(task.model), adapter)

    trainer = Trainer(
        model=model,
        args=training,
        train_dataset=samples,
        data_collator=DataCollatorForSeq2Seq(tokenizer),
    )
    trainer.train(resume_from_checkpoint=training.resume_from_checkpoint)
    trainer.save_model("adapter")


if __name__ == "__main__":
    main()
