"""The user's text files, however they were saved."""

import pytest

pytestmark = pytest.mark.quick

NBSP = "\u00a0"
JOB_FILE = f"""\
provider: local
env:
  QUOTED: "{NBSP}a{NBSP}"
  PLAIN: Prix{NBSP}:{NBSP}5{NBSP}€
  LABEL: note:{NBSP}😀
args:
  - printenv
  - QUOTED
  - PLAIN
  - LABEL
"""


def printed(dtrain, *arguments):
    lines = dtrain("launch", *arguments).stdout.split("\n")
    return [line.removeprefix("[rank 0] ") for line in lines if line.startswith("[rank 0] ")]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_job_files_values_reach_the_worker_byte_for_byte(dtrain, encoding):
    dtrain.write("dtrain.yaml", ("\ufeff" + JOB_FILE).replace("\n", "\r\n").encode(encoding))
    assert printed(dtrain) == [f"{NBSP}a{NBSP}", f"Prix{NBSP}:{NBSP}5{NBSP}€", f"note:{NBSP}😀"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize(
    ("clean", "pasted", "line"),
    [("  PLAIN", f"{NBSP * 2}PLAIN", 4), ("PLAIN: ", f"PLAIN:{NBSP}", 4), ("- ", f"-{NBSP}", 7)],
    ids=["indentation", "after a colon", "after a dash"],
)
def test_a_no_break_space_that_stands_for_a_space_is_named(dtrain, encoding, clean, pasted, line):
    dtrain.write("dtrain.yaml", JOB_FILE.replace(clean, pasted).encode(encoding))
    assert f"dtrain.yaml: line {line}: a no-break space" in dtrain("launch", code=2).stderr


def test_an_env_file_from_windows_reads_like_a_clean_one(dtrain):
    dtrain.write(".env", f"FIRST=a{NBSP}b\r\nSECOND=é\r\n".encode("utf-8-sig"))
    check = f'[ "$FIRST$SECOND" = "a{NBSP}bé" ] && echo same'
    flags = ["--provider", "local", "--env-file", ".env"]
    assert printed(dtrain, *flags, "--", "sh", "-c", check) == ["same"]


@pytest.mark.parametrize(("encoding", "line"), [("utf-16", 1), ("cp1252", 2)])
def test_an_env_file_that_is_not_utf8_is_refused(dtrain, encoding, line):
    dtrain.write(".env", "FIRST=a\nSECOND=é\n".encode(encoding))
    done = dtrain("launch", "--provider", "local", "--env-file", ".env", "--", "true", code=None)
    assert done.returncode and f".env: line {line} is not UTF-8 text" in done.stderr
    assert "save it as UTF-8" in done.stderr


def test_a_key_file_that_is_not_utf8_is_not_passed_over_in_silence(dtrain):
    dtrain.write(dtrain.folder / ".vast_api_key", "made-up\r\n".encode("utf-16"))
    said = dtrain("status", "--provider", "vast", code=None).stderr
    assert ".vast_api_key: line 1 is not UTF-8 text" in said
