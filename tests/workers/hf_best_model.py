"""A Trainer that keeps its best model and a TensorBoard history. It is slow until `hurry` exists.

It learns to count up and is judged on noise, so its first checkpoint stays the best.
"""

import argparse
import os
import time

import torch
from transformers import (
    GPT2Config,
    GPT2LMHeadModel,
    Trainer,
    TrainerCallback,
    TrainingArguments,
    set_seed,
)

VOCABULARY = 64
LENGTH = 16


class Progress(TrainerCallback):
    def on_train_begin(self, args, state, control, **kwargs):
        print(f"starting after {state.global_step}", flush=True)

    def on_log(self, args, state, control, logs, **kwargs):
        if "loss" in logs:
            print(f"step {state.global_step} loss {logs['loss']}", flush=True)
            if not os.path.exists("hurry"):
                time.sleep(0.1)


def samples(rows):
    return [{"input_ids": row, "labels": row} for row in rows]


parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int)
parser.add_argument("--save-every", type=int)
parser.add_argument("--resume")
options = parser.parse_args()
set_seed(0)
config = GPT2Config(
    vocab_size=VOCABULARY,
    n_positions=LENGTH,
    n_embd=32,
    n_layer=1,
    n_head=2,
    bos_token_id=0,
    eos_token_id=0,
)
arguments = TrainingArguments(
    output_dir="trainer_output",
    max_steps=options.steps,
    learning_rate=5e-3,
    eval_strategy="steps",
    eval_steps=options.save_every,
    save_steps=options.save_every,
    save_total_limit=2,
    load_best_model_at_end=True,
    logging_steps=1,
    report_to="tensorboard",
    disable_tqdm=True,
    use_cpu=True,
    ddp_backend="gloo",
    ddp_find_unused_parameters=False,
)
trainer = Trainer(
    model=GPT2LMHeadModel(config),
    args=arguments,
    train_dataset=samples(
        (torch.randint(VOCABULARY, (1024, 1)) + torch.arange(LENGTH)) % VOCABULARY
    ),
    eval_dataset=samples(torch.randint(VOCABULARY, (64, LENGTH))),
    callbacks=[Progress()],
)
trainer.train(resume_from_checkpoint=options.resume)
trainer.save_model("final")
print(f"the best is {trainer.state.best_model_checkpoint}")
