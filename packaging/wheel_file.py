"""Packs what packaging/stage has gathered as a wheel, and prints its path.

usage: wheel_file.py STAGE VERSION PROCESSOR OUTPUT-FOLDER

The wheel has no Python. An installer puts its scripts in bin/ and its data beside that folder, so
the programs find their libraries as they do in the stage.
"""

import base64
import hashlib
import stat
import sys
import zipfile
from pathlib import Path

README = Path(__file__).resolve().parents[1] / "README.md"
SIZE_LIMIT = 15_000_000

METADATA = """\
Metadata-Version: 2.1
Name: dtrain
Version: {version}
Summary: Train an unmodified PyTorch script on cheap spot GPUs, and stop the bill
Classifier: Environment :: GPU :: NVIDIA CUDA
Classifier: Operating System :: POSIX :: Linux
Classifier: Programming Language :: C
Description-Content-Type: text/markdown

{readme}"""

WHEEL = """\
Wheel-Version: 1.0
Generator: dtrain
Root-Is-Purelib: false
Tag: {tag}
"""


def name_in_wheel(path: Path) -> str:
    return f"scripts/{path.name}" if path.parts[0] == "bin" else f"data/{path}"


def record_line(name: str, contents: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(contents).digest()).rstrip(b"=").decode()
    return f"{name},sha256={digest},{len(contents)}\n"


def write_wheel(stage: Path, version: str, processor: str, folder: Path) -> Path:
    tag = f"py3-none-manylinux_2_34_{processor}"
    data, info = f"dtrain-{version}.data", f"dtrain-{version}.dist-info"
    files = {
        f"{data}/{name_in_wheel(path.relative_to(stage))}": path.read_bytes()
        for path in sorted(stage.rglob("*"))
        if path.is_file()
    }
    readme = README.read_text(encoding="utf-8")
    files[f"{info}/METADATA"] = METADATA.format(version=version, readme=readme).encode()
    files[f"{info}/WHEEL"] = WHEEL.format(tag=tag).encode()
    record = "".join(record_line(name, contents) for name, contents in files.items())
    files[f"{info}/RECORD"] = f"{record}{info}/RECORD,,\n".encode()

    wheel = folder / f"dtrain-{version}-{tag}.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, contents in files.items():
            entry = zipfile.ZipInfo(name)
            mode = 0o755 if name.startswith(f"{data}/scripts/") else 0o644
            entry.external_attr = (stat.S_IFREG | mode) << 16
            archive.writestr(entry, contents, zipfile.ZIP_DEFLATED, compresslevel=9)
    size = wheel.stat().st_size
    if size >= SIZE_LIMIT:
        wheel.unlink()
        sys.exit(f"{wheel.name} came to {size:,} bytes, and must be under {SIZE_LIMIT:,}")
    return wheel


if __name__ == "__main__":
    print(write_wheel(Path(sys.argv[1]), sys.argv[2], sys.argv[3], Path(sys.argv[4])))
