"""Prints a falling loss, saves its step, and says whatever a test leaves in the file `say`."""

import os
import time
from pathlib import Path

RANK = int(os.environ["RANK"])
SAVED = Path(os.environ.get("DTRAIN_CHECKPOINT_DIR", "ckpt")) / "step"
STEPS = 100_000

step = int(SAVED.read_text()) if SAVED.exists() else 0
while not Path("finish").exists():
    step += 1
    if Path("say").exists():
        print(Path("say").read_text())
        Path("say").unlink()
    print(f"step {step}/{STEPS} loss={100 / (step + 20):.4f} accuracy is 0.75")
    if RANK == 0 and step % 10 == 0:
        SAVED.parent.mkdir(exist_ok=True)
        SAVED.with_suffix(".tmp").write_text(str(step))
        SAVED.with_suffix(".tmp").replace(SAVED)
    time.sleep(0.1)
