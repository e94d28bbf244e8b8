"""An ordinary Lightning script for two nodes. Each rank sees half of y = 3x."""

import lightning
import torch
from torch.utils.data import DataLoader, TensorDataset


class Line(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1, bias=False)

    def training_step(self, batch):
        return torch.nn.functional.mse_loss(self.layer(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.05)


inputs = torch.linspace(-1, 2, 64).unsqueeze(1)
model = Line()
trainer = lightning.Trainer(
    accelerator="cpu", strategy="ddp", devices=1, num_nodes=2, max_epochs=6, barebones=True
)
trainer.fit(model, DataLoader(TensorDataset(inputs, 3 * inputs), batch_size=4))
print(f"rank {trainer.global_rank} of {trainer.world_size} has learnt {model.layer.weight.item()}")
