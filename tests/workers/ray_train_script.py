"""An ordinary Ray Train script: two workers on CPUs fit a line, and save a checkpoint."""

import os
import tempfile

import ray.train
import ray.train.torch
import torch


def train(config):
    rank = ray.train.get_context().get_world_rank()
    torch.manual_seed(rank)
    model = ray.train.torch.prepare_model(torch.nn.Linear(1, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.2)
    for _ in range(config["steps"]):
        inputs = torch.randn(16, 1)
        loss = torch.nn.functional.mse_loss(model(inputs), 3 * inputs + 1)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    metrics = {"slope": model.module.weight.item(), "workers": torch.distributed.get_world_size()}
    with tempfile.TemporaryDirectory() as folder:
        torch.save(model.module.state_dict(), os.path.join(folder, "model.pt"))
        checkpoint = ray.train.Checkpoint.from_directory(folder) if rank == 0 else None
        ray.train.report(metrics, checkpoint=checkpoint)


trainer = ray.train.torch.TorchTrainer(
    train,
    train_loop_config={"steps": 30},
    scaling_config=ray.train.ScalingConfig(num_workers=2, placement_strategy="SPREAD"),
)
metrics = trainer.fit().metrics
print(f"{metrics['workers']} workers found a slope of {metrics['slope']:.1f}")
