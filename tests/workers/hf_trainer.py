"""An ordinary Hugging Face Trainer script: a tiny GPT-2 on made-up tokens, on the CPU."""

import os
from dataclasses import dataclass

import torch
from transformers import (
    GPT2Config,
    GPT2LMHeadModel,
    HfArgumentParser,
    Trainer,
    TrainerCallback,
    TrainingArguments,
    set_seed,
)

VOCABULARY = 64
LENGTH = 16
SAMPLES = 1024


@dataclass
class Arguments(TrainingArguments):
    use_cpu: bool = True
    # A lone process has no group to join.
    ddp_backend: str | None = "gloo" if "RANK" in os.environ else None
    ddp_find_unused_parameters: bool | None = False
    learning_rate: float = 1e-3
    logging_steps: float = 1
    disable_tqdm: bool | None = True


class Progress(TrainerCallback):
    def on_train_begin(self, args, state, control, **kwargs):
        if state.is_world_process_zero:
            print(f"starting at step {state.global_step}", flush=True)

    def on_log(self, args, state, control, logs, **kwargs):
        if state.is_world_process_zero and "loss" in logs:  # the closing summary is logged too
            print(f"step {state.global_step}", flush=True)


def counting_samples():
    """Runs of consecutive tokens, so that there is something to learn."""
    rows = (torch.randint(VOCABULARY, (SAMPLES, 1)) + torch.arange(LENGTH)) % VOCABULARY
    return [{"input_ids": row, "labels": row} for row in rows]


def main():
    (args,) = HfArgumentParser(Arguments).parse_args_into_dataclasses()
    set_seed(args.seed)
    config = GPT2Config(
        vocab_size=VOCABULARY,
        n_positions=LENGTH,
        n_embd=32,
        n_layer=1,
        n_head=2,
        bos_token_id=0,
        eos_token_id=0,
    )
    trainer = Trainer(
        model=GPT2LMHeadModel(config),
        args=args,
        train_dataset=counting_samples(),
        callbacks=[Progress()],
    )
    trainer.train(resume_from_checkpoint=args.resume_from_checkpoint)


if __name__ == "__main__":
    main()
