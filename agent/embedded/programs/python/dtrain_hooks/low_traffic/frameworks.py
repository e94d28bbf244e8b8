"""Trainer and Lightning: their collectives at every step, and the round after their last."""

from __future__ import annotations

import functools
from typing import Any

from dtrain_hooks.low_traffic.patches import call_before, settle_all


def settle_at_end(*arguments: object, **named: object) -> None:
    settle_all("end")


def patch_trainer(module: Any) -> None:
    def count_tokens_locally(trainer: Any, *arguments: object, **named: object) -> None:
        """A node's gradient is of its own tokens, so it must not be scaled by the others'."""
        if getattr(trainer.args, "average_tokens_across_devices", False):
            trainer.args.average_tokens_across_devices = False

    def settling_if_last(event: Any) -> Any:
        @functools.wraps(event)
        def settling(*arguments: object, **named: object) -> Any:
            control = event(*arguments, **named)
            if control.should_training_stop:  # the last evaluation and save come next
                settle_all("end")
            return control

        return settling

    call_before(module.Trainer, "train", count_tokens_locally)
    handler = module.CallbackHandler
    for name in ("on_step_end", "on_epoch_end", "on_evaluate"):
        setattr(handler, name, settling_if_last(getattr(handler, name)))
    call_before(handler, "on_train_end", settle_at_end)


def patch_lightning(module: Any) -> None:
    def settle_if_last(trainer: Any, *arguments: object, **named: object) -> None:
        is_last_epoch = 0 <= (trainer.max_epochs or -1) <= trainer.current_epoch + 1
        has_all_steps = 0 <= trainer.max_steps <= trainer.global_step
        if trainer.should_stop or has_all_steps or (is_last_epoch and trainer.is_last_batch):
            settle_all("end")

    call_before(module.Trainer, "save_checkpoint", settle_if_last)
    call_before(module._EvaluationLoop, "on_run_start", lambda loop: settle_if_last(loop.trainer))
    call_before(module._FitLoop, "on_run_end", settle_at_end)
    # It passes rank 0's TERM on at every step. The agent signals each worker itself.
    module._TrainingEpochLoop._broadcast_sigterm_tensor = lambda loop: None
