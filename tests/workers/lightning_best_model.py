"""Lightning, keeping its best and last models and a CSV history. It is slow until `hurry` exists.

It learns y = 3x and is judged on y = -3x, so its first checkpoint stays the best.
"""

import argparse
import os
import time

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from torch.utils.data import DataLoader, TensorDataset


class Line(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)

    def loss(self, batch):
        return torch.nn.functional.mse_loss(self.layer(batch[0]), batch[1])

    def on_train_start(self):
        print(f"starting after {self.global_step}", flush=True)

    def training_step(self, batch):
        loss = self.loss(batch)
        self.log("loss", loss)
        print(f"step {self.global_step + 1} loss {loss.item():.4f}", flush=True)
        if not os.path.exists("hurry"):
            time.sleep(0.1)
        return loss

    def validation_step(self, batch):
        self.log("val_loss", self.loss(batch))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.002, momentum=0.5)


parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int)
parser.add_argument("--save-every", type=int)
parser.add_argument("--resume")
options = parser.parse_args()
lightning.seed_everything(0)
inputs = torch.linspace(-1, 2, options.save_every).unsqueeze(1)
best = ModelCheckpoint("checkpoints", "best-{step}", monitor="val_loss")
# With a monitor, save_last would follow only the saves that are a new best.
last = ModelCheckpoint("checkpoints", "last", enable_version_counter=False)
trainer = lightning.Trainer(
    accelerator="cpu",
    max_epochs=options.steps // options.save_every,
    logger=CSVLogger("."),
    log_every_n_steps=1,
    callbacks=[best, last],
    enable_progress_bar=False,
    enable_model_summary=False,
)
trainer.fit(
    Line(),
    DataLoader(TensorDataset(inputs, 3 * inputs)),
    DataLoader(TensorDataset(inputs, -3 * inputs), batch_size=len(inputs)),
    ckpt_path=options.resume,
)
print(f"the best is {best.best_model_path}")
