"""A model's trainable weights as one float32 vector, worked on a chunk at a time."""

from __future__ import annotations

import bisect
import contextlib
import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from dtrain_hooks.low_traffic.codec import BLOCK

# On a processor a chunk should stay in the cache. On a GPU it should be worth a kernel's launch,
# and yet take little of the memory that the script counts on.
CPU_CHUNK_BLOCKS = 4096
GPU_CHUNK_BLOCKS = 65536
SAMPLED_TENSORS = 4
SAMPLED_NUMBERS = 16


def flat_view(tensor: Tensor) -> Tensor:
    """In the order of memory, which is not that of the indexes under channels_last."""
    data = torch.view_as_real(tensor.data) if tensor.is_complex() else tensor.data
    return data.permute(sorted(range(data.dim()), key=data.stride, reverse=True)).view(-1)


def shared_tensors(module: nn.Module) -> dict[str, Tensor]:
    """The weights and buffers that DDP makes the same everywhere. Tied ones come once."""
    ignored = set(getattr(module, "_ddp_params_and_buffers_to_ignore", ()))
    named = itertools.chain(module.named_parameters(), module.named_buffers())
    return {name: tensor for name, tensor in named if name not in ignored}


def trainable(module: nn.Module) -> list[Tensor]:
    tensors = shared_tensors(module).values()
    return [each for each in tensors if isinstance(each, nn.Parameter) and each.requires_grad]


class Stamp(NamedTuple):
    """The weights as training left them. A script may put others in, as to evaluate an average."""

    sample: Tensor
    done: Any  # on a GPU, the event after which they are so


class Weights:
    """Each tensor starts a new block, so that no scale serves two tensors."""

    def __init__(self, module: nn.Module) -> None:
        self.tensors = trainable(module)
        sizes = [flat_view(tensor).numel() for tensor in self.tensors]
        self.starts = [0, *itertools.accumulate(-(-size // BLOCK) for size in sizes)]
        self.blocks = self.starts[-1]
        self.gradient_bytes = sum(each.numel() * each.element_size() for each in self.tensors)
        numbers = [each.data for each in module.parameters() if each.is_floating_point()]
        self.model_norm = math.hypot(*(each.norm().item() for each in numbers))  # frozen ones too
        self.sampled = sorted(self.tensors, key=Tensor.numel)[-SAMPLED_TENSORS:]
        self.norms = [
            layer
            for layer in module.modules()
            if isinstance(layer, nn.modules.batchnorm._NormBase) and layer.running_mean is not None
        ]
        self.device = self.tensors[0].device
        cuda: Any = torch.cuda
        self.side_stream = cuda.Stream(self.device) if self.device.type == "cuda" else None
        self.stamp: Stamp | None = None

    def chunks(self, first: int = 0, end: int | None = None) -> Iterator[slice]:
        end = self.blocks if end is None else end
        size = CPU_CHUNK_BLOCKS if self.device.type == "cpu" else GPU_CHUNK_BLOCKS
        return (slice(start, min(start + size, end)) for start in range(first, end, size))

    def pairs(self, chunk: slice, values: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Each part of a tensor that lies in the chunk, with its place in `values`."""
        first = bisect.bisect_right(self.starts, chunk.start) - 1
        for index in range(first, bisect.bisect_left(self.starts, chunk.stop)):
            offset = (chunk.start - self.starts[index]) * BLOCK
            part = flat_view(self.tensors[index])[max(offset, 0) : offset + values.numel()]
            yield part, values.view(-1)[max(-offset, 0) :][: part.numel()]

    def read(self, chunk: slice) -> Tensor:
        shape = (chunk.stop - chunk.start, BLOCK)
        values = torch.zeros(shape, dtype=torch.float32, device=self.device)
        for part, place in self.pairs(chunk, values):
            place.copy_(part)
        return values

    def write(self, chunk: slice, values: Tensor) -> None:
        for part, place in self.pairs(chunk, values):
            part.copy_(place)

    def statistics(self) -> list[Tensor]:
        """Looked up each time, as moving a model replaces its buffers."""
        names = ("running_mean", "running_var")
        return [getattr(layer, name).data for layer in self.norms for name in names]

    def read_statistics(self) -> Tensor:
        parts = [each.float().to(self.device) for each in self.statistics()]
        return torch.cat([torch.zeros(0, dtype=torch.float32, device=self.device), *parts]).cpu()

    def write_statistics(self, values: Tensor) -> None:
        buffers = self.statistics()
        parts = torch.split(values.to(self.device), [buffer.numel() for buffer in buffers])
        for index, buffer in enumerate(buffers):
            buffer.copy_(parts[index])

    def sample(self) -> Tensor:
        views = [flat_view(tensor) for tensor in self.sampled]
        parts = [view[:: len(view) // SAMPLED_NUMBERS + 1] for view in views]
        return torch.cat([part.to(self.device, torch.float32) for part in parts]).view(torch.int32)

    def take_stamp(self) -> None:
        done = None
        sample = self.sample()
        if self.side_stream is not None:
            done = torch.cuda.current_stream(self.device).record_event()
        self.stamp = Stamp(sample, done)

    def match(self, stamp: Stamp | None) -> bool:
        return stamp is not None and self.sample().equal(stamp.sample)

    @contextlib.contextmanager
    def aside(self, stamp: Stamp | None = None) -> Iterator[None]:
        """For other threads. The script's stream may be stuck in a collective that awaits them."""
        if self.side_stream is None:
            yield
            return
        with torch.cuda.device(self.device), torch.cuda.stream(self.side_stream):
            if stamp:
                self.side_stream.wait_event(stamp.done)
            yield
