"""Running the manual's examples, as a reader would type them."""

import re
import subprocess

ENDED = "<<< exit code "


def examples_in(page):
    """[(command, the lines shown after it)] of the page's `console` blocks."""
    examples = []
    for block in re.findall(r"^```console\n(.*?)^```", page.read_text(), re.M | re.S):
        for example in re.split(r"^\$ ", block, flags=re.M)[1:]:
            command, *shown = example.splitlines()
            examples.append((command, shown))
    return examples


def without_particulars(line):
    """Ids, times, prices and paths differ from run to run."""
    line = re.sub(r"(?<![\w.])/\S+", "PATH", line)
    line = re.sub(r"\b[0-9a-f]{4,}\b|\d[\d.]*(m\d+s|ms|s\b)?", "N", line)
    return " ".join(line.split())


def assert_shows(output, shown):
    """Each line shown comes in that order. "..." stands for lines, or the end of one, left out."""
    lines = iter(without_particulars(line) for line in output.splitlines())
    for line in shown:
        if "[y/N]" in line:  # only a terminal is asked
            continue
        start, is_cut = without_particulars(line.removesuffix("...")), line.endswith("...")
        is_there = not start or any(
            got.startswith(start) if is_cut else got == start for got in lines
        )
        assert is_there, f"{line!r} is not in:\n{output}"


def follow(dtrain, examples, folder):
    """Type them all into one shell, which starts in the folder, and check what each prints."""
    script = "".join(
        f'{command}\ncode=$?; echo; echo "{ENDED}$code"; [ $code = 0 ] || exit\n'
        for command, _ in examples
    )
    done = subprocess.run(
        [*dtrain.enter, "bash", "-c", script],
        cwd=folder,
        env=dtrain.env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=600,
    )
    (dtrain.folder / "transcript").write_text(done.stdout)
    outputs = re.findall(rf"(.*?){ENDED}(\d+)\n", done.stdout, re.S)
    for (command, shown), (output, code) in zip(examples, outputs, strict=False):
        assert code == "0", f"{command}\n{output}"
        assert_shows(output, shown)
    assert len(outputs) == len(examples) > 0
