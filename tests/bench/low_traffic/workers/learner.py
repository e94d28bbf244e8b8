"""An ordinary DDP script, which knows nothing of --low-traffic."""

import argparse
import copy
import time

import torch
import torch.distributed as dist
from record import record
from tasks import TASKS
from torch.distributed.algorithms.ddp_comm_hooks import powerSGD_hook

parser = argparse.ArgumentParser()
parser.add_argument("task", choices=TASKS)
parser.add_argument("seed", type=int)
parser.add_argument("--seconds", type=float, default=0, help="to which a sleep pads each step")
parser.add_argument("--curve", type=int, help="steps between points, which are evaluated later")
parser.add_argument("--stop-after", type=int, help="steps, with the schedule of a whole run")
parser.add_argument("--power-sgd", type=int, help="the rank for PyTorch's hook")
args = parser.parse_args()


@torch.no_grad()
def held_out_loss(model):
    model.eval()
    batches = zip(*(part.split(40) for part in task.held_out), strict=True)
    return torch.stack([task.loss(model, *batch) for batch in batches]).mean().item()


def note_beginning(*_):
    global began_at
    began_at = time.monotonic()


dist.init_process_group("gloo")
torch.manual_seed(args.seed)
task = TASKS[args.task]()
spare = copy.deepcopy(task.model)
task.model.register_forward_pre_hook(note_beginning)
# On Gloo, PyTorch's PowerSGD hook hangs or fails unless there is a single bucket.
buckets = {"bucket_cap_mb": 100} if args.power_sgd else {}
ddp = torch.nn.parallel.DistributedDataParallel(task.model, **buckets)
if args.power_sgd:
    state = powerSGD_hook.PowerSGDState(None, args.power_sgd, start_powerSGD_iter=10)
    ddp.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
scheduler = torch.optim.lr_scheduler.LambdaLR(task.optimizer, task.schedule)
torch.manual_seed(1000 * args.seed + dist.get_rank() + 1)
points = {}
record(0)
for step in range(1, 1 + (args.stop_after or task.steps)):
    chosen = torch.randint(len(task.training[0]), (task.batch,))
    task.loss(ddp, *(part[chosen] for part in task.training)).backward()
    if task.clip:
        torch.nn.utils.clip_grad_norm_(task.model.parameters(), task.clip)
    task.optimizer.step()
    task.optimizer.zero_grad()
    scheduler.step()
    time.sleep(max(began_at + args.seconds - time.monotonic(), 0))
    if args.curve and step % args.curve == 0 and dist.get_rank() == 0:
        points[step] = [weight.detach().clone() for weight in task.model.parameters()]
        record(step)
if dist.get_rank() == 0:
    record(step, final_loss=held_out_loss(task.model))
dist.destroy_process_group()
for step, weights in points.items():
    torch.nn.utils.vector_to_parameters(torch.cat([*map(torch.ravel, weights)]), spare.parameters())
    record(step, loss=held_out_loss(spare))
