"""A stand-in for nvidia-smi that needs only sh and awk."""

import uuid
from pathlib import Path

RTX_4090 = {
    "name": "NVIDIA GeForce RTX 4090",
    "driver_version": "570.86.16",
    "compute_cap": "8.9",
    "memory.total": 24564,
    "memory.used": 1,
    "utilization.gpu": 0,
    "utilization.memory": 0,
    "temperature.gpu": 34,
    "power.draw": "18.42",
    "enforced.power.limit": "450.00",
    "clocks.current.sm": 210,
    "pcie.link.gen.current": 4,
    "pcie.link.width.current": 16,
    "pcie.link.width.max": 16,
    "clocks_event_reasons.active": "0x0000000000000001",
    "clocks_throttle_reasons.active": "0x0000000000000001",
    "ecc.errors.uncorrected.volatile.total": "[N/A]",
    "remapped_rows.pending": "No",
    "remapped_rows.failure": "No",
    "retired_pages.pending": "[N/A]",
    "gpu_recovery_action": "None",
}

LAUNCHER = """\
#!/bin/sh
here=$(dirname "$(readlink -f "$0")")
NVIDIA_SMI_ARGUMENTS="$*" exec awk -F '\\t' -f "$here/nvidia-smi.awk" "$here/nvidia-smi.tsv"
"""

# Input: one line of GPU number, field and value for each field that the driver knows.
PROGRAM = r"""
function fail(status, message) { print message; exit status }

function query(list,    fields, count, gpu, i, line) {
    count = split(list, fields, ",")
    for (i = 1; i <= count; i++)
        if (!(fields[i] in known))
            fail(2, "Field \"" fields[i] "\" is not a valid field to query.\n")
    for (gpu = 0; gpu < gpus; gpu++) {
        line = ""
        for (i = 1; i <= count; i++)
            line = line (i > 1 ? ", " : "") \
                ((gpu, fields[i]) in value ? value[gpu, fields[i]] : "[N/A]")
        print line
    }
}

function list_gpus(    gpu) {
    for (gpu = 0; gpu < gpus; gpu++)
        printf "GPU %d: %s (UUID: %s)\n", gpu, value[gpu, "name"], value[gpu, "uuid"]
}

function table(    gpu, driver, row) {
    driver = value[0, "driver_version"]
    printf "NVIDIA-SMI %s    Driver Version: %s\n", driver, driver
    row = "%3s  %-28s %5s %8s %22s %8s\n"
    printf row, "GPU", "Name", "Temp", "Power", "Memory-Usage", "GPU-Util"
    for (gpu = 0; gpu < gpus; gpu++)
        printf row, gpu, value[gpu, "name"], value[gpu, "temperature.gpu"] "C",
            value[gpu, "power.draw"] "W",
            value[gpu, "memory.used"] "MiB / " value[gpu, "memory.total"] "MiB",
            value[gpu, "utilization.gpu"] "%"
}

{ value[$1, $2] = $3; known[$2]; gpus = $1 + 1 }

END {
    count = split(ENVIRON["NVIDIA_SMI_ARGUMENTS"], words, " ")
    for (i = 1; i <= count; i++) {
        if (words[i] == "-L" || words[i] == "--list-gpus") listing = 1
        else if (sub(/^--query-gpu=/, "", words[i])) wanted = words[i]
        else if (sub(/^--query-compute-apps=/, "", words[i])) processes = 1
        else if (sub(/^--format=/, "", words[i])) format = words[i]
        else fail(2, "ERROR: Option " words[i] " is not recognized. Please run 'nvidia-smi -h'.")
    }
    if (!gpus) fail(6, "No devices were found")
    if ((wanted != "" || processes) && !(format ~ /csv/ && format ~ /noheader/ \
                                         && format ~ /nounits/))
        fail(2, "This stand-in answers only --format=csv,noheader,nounits.")
    if (wanted != "") query(wanted)
    else if (listing) list_gpus()
    else if (!processes) table()
}
"""


def install(folder, gpus):
    """Write `folder`/nvidia-smi and return its path. Call again to change the readings.

    Each dict in `gpus` overrides RTX_4090 by field name; None makes a field unknown to the driver.
    """
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    lines = []
    for index, overrides in enumerate(gpus):
        identity = uuid.uuid5(uuid.NAMESPACE_URL, f"{folder}/{index}")
        fields = {"index": index, "uuid": f"GPU-{identity}", **RTX_4090, **overrides}
        lines += [
            f"{index}\t{field}\t{value}\n" for field, value in fields.items() if value is not None
        ]
    _replace(folder / "nvidia-smi.tsv", "".join(lines), 0o644)
    _replace(folder / "nvidia-smi.awk", PROGRAM, 0o644)
    _replace(folder / "nvidia-smi", LAUNCHER, 0o755)
    return folder / "nvidia-smi"


def _replace(path, text, mode):
    # A poller may be running the program at this moment, and must not see half a file.
    draft = path.with_name(f".{path.name}.new")
    draft.write_text(text)
    draft.chmod(mode)
    draft.replace(path)
