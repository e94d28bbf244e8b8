"""An ordinary Accelerate script. Each rank sees half of y = 3x."""

import torch
from accelerate import Accelerator
from torch.utils.data import DataLoader, TensorDataset

accelerator = Accelerator(cpu=True)
inputs = torch.linspace(-1, 2, 64).unsqueeze(1)
model = torch.nn.Linear(1, 1, bias=False)
model, optimizer, batches = accelerator.prepare(
    model,
    torch.optim.SGD(model.parameters(), lr=0.05),
    DataLoader(TensorDataset(inputs, 3 * inputs), batch_size=4),
)
for _ in range(6):
    for batch, targets in batches:
        optimizer.zero_grad()
        accelerator.backward(torch.nn.functional.mse_loss(model(batch), targets))
        optimizer.step()
weight = accelerator.unwrap_model(model).weight.item()
print(f"rank {accelerator.process_index} of {accelerator.num_processes} has learnt {weight}")
accelerator.end_training()
