"""Four bits for each number, in blocks that each have a scale."""

from __future__ import annotations

import torch
from torch import Tensor

BLOCK = 64
LEVELS = 7  # on each side of zero
CODE_BYTES = BLOCK // 2
ROW_BYTES = CODE_BYTES + 2


def empty(blocks: int) -> Tensor:
    """Stands for zeros. Each row is a block: its codes, and then its scale in bfloat16."""
    return torch.zeros(blocks, ROW_BYTES, dtype=torch.uint8, device="cpu")


def encode(blocks: Tensor) -> Tensor:
    scales = (blocks.abs().amax(1, keepdim=True) / LEVELS).bfloat16()
    divisors = scales.float().clamp_(min=torch.finfo(torch.float32).tiny)
    codes = (blocks / divisors).round_().clamp_(-LEVELS, LEVELS).add_(LEVELS)
    pairs = codes[:, :CODE_BYTES].add(codes[:, CODE_BYTES:], alpha=16).to(torch.uint8)
    return torch.cat([pairs, scales.view(torch.uint8)], 1)


def scales_of(rows: Tensor) -> Tensor:
    return rows[:, CODE_BYTES:].clone(memory_format=torch.contiguous_format).view(torch.bfloat16)


def decode(rows: Tensor) -> Tensor:
    """A code times a scale is exact in float32, so every processor decodes the same numbers."""
    pairs = rows[:, :CODE_BYTES]
    codes = torch.cat([pairs & 15, pairs >> 4], 1)
    return codes.float().sub_(LEVELS).mul_(scales_of(rows).float())
