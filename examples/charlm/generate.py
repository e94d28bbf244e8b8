"""Continue a prompt with a checkpoint of train.py:  python generate.py ckpt/latest.pt"""

import argparse
from pathlib import Path

import torch
from model import CharModel


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path, nargs="?", default=Path("ckpt/latest.pt"))
    parser.add_argument("--prompt", default="The ")
    parser.add_argument("--length", type=int, default=300)
    parser.add_argument("--temperature", type=float, default=0.6)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if not options.checkpoint.is_file():
        parser.error(f"there is no checkpoint at {options.checkpoint}")
    if options.temperature <= 0:
        parser.error("--temperature must be above 0")

    checkpoint = torch.load(options.checkpoint, map_location="cpu")
    model = CharModel(**checkpoint["shape"])
    model.load_state_dict(checkpoint["model"])
    print(model.continue_text(options.prompt, options.length, options.temperature, options.seed))


if __name__ == "__main__":
    main()
