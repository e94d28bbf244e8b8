"""A small decoder-only transformer over bytes."""

import torch
from torch import Tensor, nn
from torch.nn import functional

VOCABULARY = 256


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm = nn.LayerNorm(width)
        self.query_key_value = nn.Linear(width, 3 * width)
        self.attention_out = nn.Linear(width, width)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        batch, length, width = x.shape
        projected = self.query_key_value(self.attention_norm(x))
        query, key, value = projected.view(batch, length, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.attention_out(attended.transpose(1, 2).reshape(batch, length, width))
        result: Tensor = x + self.feed_forward(x)
        return result


class CharModel(nn.Module):
    def __init__(self, context: int, width: int, layers: int, heads: int) -> None:
        super().__init__()
        self.context = context
        self.characters = nn.Embedding(VOCABULARY, width)
        self.positions = nn.Embedding(context, width)
        self.blocks = nn.Sequential(*(Block(width, heads) for _ in range(layers)))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, VOCABULARY))
        for embedding in (self.characters, self.positions):
            nn.init.normal_(embedding.weight, std=0.05)

    def forward(self, text: Tensor) -> Tensor:
        places = torch.arange(text.shape[1], device=text.device)
        logits: Tensor = self.head(self.blocks(self.characters(text) + self.positions(places)))
        return logits

    @torch.no_grad()
    def continue_text(self, prompt: str, length: int, temperature: float, seed: int) -> str:
        random = torch.Generator().manual_seed(seed)
        text = list(prompt.encode() or b" ")
        for _ in range(length):
            window = torch.tensor([text[-self.context :]], device=self.positions.weight.device)
            odds = functional.softmax(self(window)[0, -1].cpu() / temperature, dim=0)
            text.append(int(torch.multinomial(odds, 1, generator=random)))
        return bytes(text).decode(errors="replace")
