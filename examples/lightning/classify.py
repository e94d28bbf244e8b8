"""Tell two spirals apart with Lightning, on any number of nodes."""

import argparse
import os

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset


class Classifier(lightning.LightningModule):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        layers = [nn.Linear(2, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 2)]
        self.network = nn.Sequential(*layers)

    def training_step(self, batch: list[Tensor]) -> Tensor:
        loss = nn.functional.cross_entropy(self.network(batch[0]), batch[1])
        self.log("loss", loss, prog_bar=True)
        return loss

    def validation_step(self, batch: list[Tensor]) -> None:
        is_right = self.network(batch[0]).argmax(dim=1) == batch[1]
        self.log("accuracy", is_right.float().mean(), sync_dist=True)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=0.01)


def spirals(count: int) -> TensorDataset:
    arm, radius = torch.randint(2, (count,)), 0.2 + torch.rand(count)
    angle = 8 * radius + torch.pi * arm
    points = radius[:, None] * torch.stack([angle.cos(), angle.sin()], dim=1)
    return TensorDataset(points + 0.03 * torch.randn(count, 2), arm)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--resume", help="a .ckpt file to go on from")
    options = parser.parse_args()
    lightning.seed_everything(0, verbose=False)

    trainer = lightning.Trainer(
        strategy="ddp",
        # Lightning must be told the job's shape. torchrun and dtrain both set these two.
        num_nodes=int(os.environ.get("GROUP_WORLD_SIZE", 1)),
        devices=int(os.environ.get("LOCAL_WORLD_SIZE", 1)),
        max_epochs=options.epochs,
        logger=CSVLogger("logs"),
        log_every_n_steps=10,
        callbacks=[ModelCheckpoint("ckpt")],
    )
    training = DataLoader(spirals(4096), batch_size=64, shuffle=True)
    validation = DataLoader(spirals(512), batch_size=256)
    trainer.fit(Classifier(), training, validation, ckpt_path=options.resume)
    # A run that resumes after its last epoch has nothing to report.
    if trainer.is_global_zero and "accuracy" in trainer.callback_metrics:
        print(f"accuracy: {trainer.callback_metrics['accuracy']:.2f}")


if __name__ == "__main__":
    main()
