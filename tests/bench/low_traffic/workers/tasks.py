"""Things to learn, each with the optimizer and the schedule that are usual for it.

The rounds' rules were chosen on the first three kinds. The last two are a check: tune none on them.
"""

import gzip
import math
import sysconfig
from pathlib import Path

import torch
from torch import nn
from torch.nn.functional import cross_entropy

PRETRAINED = "EleutherAI/pythia-14m"
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")


def read_text(paths, size):
    return b"".join(path.read_bytes() for path in sorted(paths))[:size]


def read_characters():
    """Of Python's own library."""
    text = read_text(Path(sysconfig.get_path("stdlib")).glob("*.py"), 4_000_000)
    return torch.frombuffer(bytearray(text), dtype=torch.uint8).long().clamp(max=127)


def read_fashion():
    """Zalando's Fashion-MNIST: images and labels, to train on and to hold out."""

    def read(name, header):
        data = gzip.decompress((FASHION_MNIST / f"{name}-ubyte.gz").read_bytes())[header:]
        return torch.frombuffer(bytearray(data), dtype=torch.uint8)

    return [
        (read(f"{part}-images-idx3", 16).view(-1, 1, 28, 28), read(f"{part}-labels-idx1", 8))
        for part in ("train", "t10k")
    ]


def split_rows(tokens, length, held_out):
    rows = tokens[: len(tokens) // length * length].view(-1, length)
    rows = rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))]
    return [(part[:, :-1], part[:, 1:]) for part in (rows[held_out:], rows[:held_out])]


def cosine(steps, warm_up, floor):
    def factor(step):
        wave = (1 + math.cos(math.pi * max(step - warm_up, 0) / (steps - warm_up))) / 2
        return min((step + 1) / warm_up, 1) * (floor + (1 - floor) * wave)

    return factor


class LanguageModel(nn.Module):
    def __init__(self, width, layers, context):
        super().__init__()
        self.tokens, self.places = nn.Embedding(128, width), nn.Embedding(context, width)
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(
                width, 4, 4 * width, 0, "gelu", batch_first=True, norm_first=True
            )
            for _ in range(layers)
        )
        self.norm = nn.LayerNorm(width)
        self.mask = nn.Transformer.generate_square_subsequent_mask(context)
        for weight in self.parameters():
            if weight.dim() > 1:
                nn.init.normal_(weight, std=0.02)

    def forward(self, tokens):
        state = self.tokens(tokens) + self.places.weight
        for block in self.blocks:
            state = block(state, self.mask, is_causal=True)
        return self.norm(state) @ self.tokens.weight.T


class Transformer:
    """From scratch, on characters."""

    steps, batch, clip = 1500, 8, 1.0

    def __init__(self):
        self.training, self.held_out = split_rows(read_characters(), 65, 640)
        self.model = LanguageModel(width=96, layers=3, context=64)
        self.optimizer = torch.optim.AdamW(
            self.model.parameters(), 1e-3, (0.9, 0.95), weight_decay=0.1, fused=True
        )
        self.schedule = cosine(self.steps, warm_up=100, floor=0.1)

    def loss(self, model, inputs, targets):
        return cross_entropy(model(inputs).flatten(0, 1), targets.flatten())


class Convolutional:
    """With SGD and BatchNorm."""

    steps, batch, clip = 1500, 16, None

    def __init__(self):
        def block(inputs, outputs, stride):
            convolution = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
            return convolution, nn.BatchNorm2d(outputs), nn.ReLU()

        self.training, self.held_out = read_fashion()
        self.model = nn.Sequential(
            *block(1, 24, 2),
            *block(24, 48, 2),
            *block(48, 48, 1),
            *block(48, 96, 2),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.Linear(96, 10),
        )
        self.optimizer = torch.optim.SGD(self.model.parameters(), 0.05, 0.9, weight_decay=5e-4)
        self.schedule = cosine(self.steps, warm_up=1, floor=0)

    def loss(self, model, inputs, targets):
        return cross_entropy(model(inputs / 255), targets.long())


class Lora:
    """EleutherAI's smallest Pythia, tuned on the kernel's headers as Trainer would do it."""

    steps, batch, clip = 400, 2, 1.0

    def __init__(self):
        from peft import LoraConfig, get_peft_model
        from transformers import AutoModelForCausalLM, AutoTokenizer

        text = read_text(Path("/usr/include/linux").glob("*.h"), 1_000_000).decode("latin-1")
        tokens = torch.tensor(AutoTokenizer.from_pretrained(PRETRAINED)(text).input_ids)
        self.training, self.held_out = split_rows(tokens, 33, 320)
        base = AutoModelForCausalLM.from_pretrained(PRETRAINED).float()
        self.model = get_peft_model(base, LoraConfig(r=8, target_modules="all-linear")).train()
        tuned = [weight for weight in self.model.parameters() if weight.requires_grad]
        self.optimizer = torch.optim.AdamW(tuned, 5e-4, weight_decay=0, fused=True)
        self.schedule = lambda step: 1 - step / self.steps

    def loss(self, model, inputs, targets):
        logits = model(inputs, use_cache=False).logits
        return cross_entropy(logits.flatten(0, 1), targets.flatten())


class RecurrentModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.head = nn.Embedding(128, 32), nn.Linear(128, 128)
        self.memory = nn.LSTM(32, 128, batch_first=True)

    def forward(self, tokens):
        return self.head(self.memory(self.tokens(tokens))[0])


class Recurrent(Transformer):
    """An LSTM with char-rnn's RMSprop."""

    steps, batch, clip = 1500, 8, 5.0

    def __init__(self):
        self.training, self.held_out = split_rows(read_characters(), 33, 1280)
        self.model = RecurrentModel()
        self.optimizer = torch.optim.RMSprop(self.model.parameters(), 2e-3, alpha=0.95)
        self.schedule = lambda step: 1 if step < 0.8 * self.steps else 0.1


class Autoencoder:
    """With Adam at its defaults, and no schedule."""

    steps, batch, clip = 1500, 16, None

    def __init__(self):
        self.training, self.held_out = ([images.flatten(1)] for images, _ in read_fashion())
        self.model = nn.Sequential(
            *(nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 20)),
            *(nn.Linear(20, 128), nn.ReLU(), nn.Linear(128, 784), nn.Sigmoid()),
        )
        self.optimizer = torch.optim.Adam(self.model.parameters(), fused=True)
        self.schedule = lambda step: 1

    def loss(self, model, images):
        pixels = images / 255
        return (model(pixels) - pixels).square().sum(1).mean()


TASKS = {
    "transformer": Transformer,
    "convolutional": Convolutional,
    "lora": Lora,
    "recurrent": Recurrent,
    "autoencoder": Autoencoder,
}
