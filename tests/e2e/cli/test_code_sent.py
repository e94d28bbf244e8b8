"""The right code reaches the nodes, and no credential does. Every secret here is made up."""

import base64
import gzip
import io
import json
import os
import random
import string
import subprocess
import zipfile

import pytest
from cryptography.hazmat.primitives import serialization as form
from cryptography.hazmat.primitives.asymmetric import ec

from real.ssh_host import make_key
from support import files_in, pytorch_python, wait_for

pytestmark = pytest.mark.quick

KEY = ec.generate_private_key(ec.SECP256R1())
PEM = KEY.private_bytes(form.Encoding.PEM, form.PrivateFormat.PKCS8, form.NoEncryption()).decode()


def noise(length):
    return "".join(random.Random(length).choices(string.ascii_letters + string.digits, k=length))


def git(dtrain, *words, folder="."):
    settings = ["-c", "user.name=t", "-c", "user.email=t@t", "-c", "protocol.file.allow=always"]
    subprocess.run(
        ["git", *settings, *words],
        cwd=dtrain.project / folder,
        env=dtrain.env,
        check=True,
        capture_output=True,
    )


def commit_all(dtrain, folder="."):
    git(dtrain, "init", folder=folder)
    git(dtrain, "add", "--force", ".", folder=folder)
    git(dtrain, "commit", "-m", "all", folder=folder)


def deploy(dtrain, *flags):
    """Return the files that arrived, and what was said."""
    said = dtrain("deploy", *flags, "--", "true").stderr
    dtrain("wait")
    return set(files_in(dtrain.workspace(0))) - {"job.log", "job.log.1"}, said


def test_what_git_tracks_is_sent_whatever_is_ignored_or_however_it_is_called(dtrain):
    dtrain.rent_local(1)
    dtrain.write("../library/lib/core.py", "")
    dtrain.write("../library/.gitignore", "lib/\n")
    commit_all(dtrain, "../library")
    tracked = {
        "data/loader.py", "data/deep/er/vocab.txt", "prompts.json", "checkpoints/convert.sh",
        "ckpt/base.pt", "checkpoint-5/config.json", "env/pyvenv.cfg", "__pycache__/odd", "big/x",
        "naïve \"name\"\n.json",
    }  # fmt: skip
    for name in tracked:
        dtrain.write(name, "")
    dtrain.write(".gitignore", "data/\n*.json\nthird_party\n")
    commit_all(dtrain)
    git(dtrain, "submodule", "add", "--force", "../library", "third_party/library")
    git(dtrain, "clone", "../library", "cloned")
    for name in ("data/train.bin", "data/raw/x", "ckpt/last.pt", "run.json", "cloned/lib/new.py"):
        dtrain.write(name, "")
    dtrain.write(".dtrainignore", "big/\n")
    sent, said = deploy(dtrain)
    of_library = {
        f"{folder}/{name}"
        for folder in ("third_party/library", "cloned")
        for name in ("lib/core.py", ".gitignore")
    }
    assert sent == tracked - {"big/x"} | of_library | {".gitignore", ".gitmodules", ".dtrainignore"}
    for omission in (
        "big/ (.dtrainignore)",
        "ckpt/last.pt (checkpoints)",
        "data/raw/ (.gitignore)",
    ):
        assert omission in said
    sent, _ = deploy(dtrain, "--workdir", "third_party/library")
    assert sent == {"lib/core.py", ".gitignore"}


def test_a_package_is_code_whatever_its_name(dtrain):
    dtrain.rent_local(1)
    code = {"checkpoints/__init__.py", "checkpoints/io.py", "a/ckpt/tools.py"}
    for name in (*code, "checkpoint-9/modeling.py", "checkpoint-9/model.safetensors"):
        dtrain.write(name, "")
    assert deploy(dtrain)[0] == code


def test_tracked_code_in_the_checkpoint_folder_is_sent_and_stays_when_saves_are_set_aside(dtrain):
    dtrain.rent_local(1)
    dtrain.write("ckpt/names/layers.txt", "code")
    dtrain.write("t.sh", "echo seen $(find ckpt -type f | sort) .; echo 1 >ckpt/last.pt")
    commit_all(dtrain)
    dtrain.write("ckpt/laptops.pt", "")
    for _ in range(2):
        dtrain("deploy", "--checkpoint-dir", "ckpt", "--fresh", "--script", "t.sh")
        assert "seen ckpt/names/layers.txt ." in dtrain.finished_logs()
    (aside,) = dtrain.workspace(0).glob("ckpt.old-*")
    assert set(files_in(aside)) == {"last.pt"}


def zipped(name, text):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("notes", "hello")
        archive.writestr(name, text)
    return packed.getvalue()


HEX = "0123456789abcdef" * 2
SECRETS = {
    "wandb_key.txt": f"{HEX}\n",
    "secrets.yaml": f"wandb_api_key: {HEX}\npassword: open sesame\n",
    "download (1).json": json.dumps({"username": "me", "key": HEX}),
    "principal.json": json.dumps({"appId": "x", "password": f"ab8Q~{noise(34)}", "tenant": "t"}),
    "remote.conf": f"[r2]\nparts = 4\nsecret_access_key = {HEX}\n",
    "azure.txt": f"AccountName=a;AccountKey={noise(86)}==;",
    "wg0.conf": f"[Interface]\nListenPort = 51820\nPrivateKey = {noise(43)}=\n",
    "signer.json": json.dumps({"kty": "EC", "x": noise(43), "d": noise(43)}),
    "tls.yaml": f"data:\n  tls.key: {base64.b64encode(PEM.encode()).decode()}\n",
    "wrapped.b64": base64.encodebytes(PEM.encode()),
    "key.gz": gzip.compress(PEM.encode()),
    "backup.zip": zipped("home/box", PEM),
    "long.ipynb": json.dumps({"outputs": "x" * 400_000, "source": PEM}),
    ".env": "A=1",
    "conf/prod.env": "A=1",
    ".env.local": "A=1",
    ".netrc": "machine h login u password p",
    "kaggle.json": "{}",
    "x/.aws/config": "",
    ".cache/huggingface/token": "t",
    "deploy.txt": PEM,
    "windows.txt": PEM.replace("\n", "\r\n").encode("utf-16"),
    "binary": KEY.private_bytes(form.Encoding.DER, form.PrivateFormat.PKCS8, form.NoEncryption()),
    "locked": KEY.private_bytes(
        form.Encoding.PEM, form.PrivateFormat.TraditionalOpenSSL, form.BestAvailableEncryption(b"x")
    ),
    "project-1234.json": json.dumps({"type": "service_account", "private_key": PEM}),
    "user.json": json.dumps({"type": "authorized_user", "refresh_token": "1//" + noise(60)}),
    "aws.ini": f"[default]\naws_access_key_id = A\naws_secret_access_key = {noise(40)}\n",
    "accessKeys.csv": f"\ufeffAccess key ID,Secret access key\r\nA,{noise(40)}\r\n",
    "cluster.yaml": f"users:\n- user:\n    client-key-data: {noise(200)}==",
    "token.txt": f"hf_{noise(34)}\n",
    "keys.sh": f"#!/bin/sh\nexport WANDB_API_KEY={'0123456789abcdef' * 2}\n",
}
INNOCENT = {
    "sign.js": "secretKey = loadSecretKeyFromVaultV2(); privateKey = theKeyOfThisOneUserOnly;",
    "commit.txt": f"{HEX}\n",
    "cache.json": json.dumps({"key": HEX, "rows": 50000}),
    "peer.conf": f"PublicKey = {noise(43)}=\n",
    "verifier.json": json.dumps({"kty": "EC", "x": noise(43), "y": noise(43)}),
    "data.zip": zipped("rows.csv", "1,2\n"),
    ".env.example": "HF_TOKEN=\n",
    "env.py": "KEY = 1",
    "credentials.py": 'aws_secret_access_key = os.environ["AWS_SECRET_ACCESS_KEY"]',
    "pem.py": 'HEAD = "-----BEGIN PRIVATE KEY-----"\nTAIL = "-----END PRIVATE KEY-----"\n',
    "public.pem": KEY.public_key().public_bytes(
        form.Encoding.PEM, form.PublicFormat.SubjectPublicKeyInfo
    ),
    "tokenizer.json": '{"eos_token": "</s>", "auth": "none"}',
    "model.txt": "hf_Llama_3_8B_Instruct_with_a_Long_Name\n",
    "settings.sh": "MAX_TOKEN=512\nHF_TOKEN=$HF_TOKEN\n",
    "README.md": f"export HF_TOKEN=hf_{'x' * 34}\n",
    "train.yaml": f"lr: 1\nsteps: 2\nmodel: m\ntoken: hf_{noise(34)}\n",
}


def test_credentials_are_held_back_by_name_and_by_content(dtrain):
    dtrain.rent_local(1)
    for name, text in (SECRETS | INNOCENT).items():
        dtrain.write(name, text)
    make_key(dtrain.project / "gpu-box")
    commit_all(dtrain)
    sent, said = deploy(dtrain)
    assert sent == {*INNOCENT, "gpu-box.pub"}
    for name in ("gpu-box (a private key)", "x/.aws/ (credentials)", "--env-file", "!NAME"):
        assert name in said
    assert "seems to be a token in it: train.yaml." in said

    dtrain.write(".dtrainignore", "!*.txt\n!conf/**\n!deploy.txt\n")
    sent, said = deploy(dtrain, "--env-file", ".env")
    assert sent & set(SECRETS) == {"deploy.txt"}
    assert " .env (credentials)" not in said


def test_a_token_is_found_wherever_in_a_file_it_starts(dtrain):
    dtrain.rent_local(1)
    for place in range(70):
        dtrain.write(f"{place}.txt", ("a b" * 30)[:place] + f" hf_{noise(28)}")
    dtrain.write("short.txt", f"hf_{noise(27)}")
    assert deploy(dtrain)[0] == {"short.txt"}


def test_a_key_is_found_in_a_file_that_an_earlier_deploy_cleared(dtrain):
    dtrain.rent_local(1)
    files = [dtrain.write(f"{number}.txt", "x" * len(PEM)) for number in range(120)]
    dtrain.write("key.txt", PEM)
    dtrain.write("train.yaml", INNOCENT["train.yaml"])
    [record] = wait_for(lambda: deploy(dtrain) and list(dtrain.home.glob("cleared/*")))

    before = files[0].stat()
    files[0].write_text(PEM)
    os.utime(files[0], ns=(before.st_atime_ns, before.st_mtime_ns))
    for contents in (record.read_bytes(), record.read_bytes()[3:], b""):
        record.write_bytes(contents)
        sent, said = deploy(dtrain)
        assert sent == {"train.yaml", *(file.name for file in files[1:])}
        assert "seems to be a token in it: train.yaml." in said


def test_a_script_in_the_home_folder_takes_no_hidden_files_along(dtrain):
    dtrain.rent_local(1)
    dtrain.env["HOME"] = str(dtrain.project)
    for name in ("t.sh", "lib/.settings", ".bash_history", ".some-new-tool/login", ".bashrc"):
        dtrain.write(name, "")
    assert deploy(dtrain)[0] == {"t.sh", "lib/.settings"}


def test_a_dry_run_says_what_would_be_sent(dtrain):
    for name in ("train.py", "src/a.py", "src/b.py", "data/x", ".env"):
        dtrain.write(name, "")
    dtrain.write(".gitignore", "data")
    said = dtrain("launch", "--provider", "local", "--dry-run", "--script", "train.py").stderr
    assert (
        f"code: 4 files, 4 B, from {dtrain.project}: .gitignore, src/ (2 files), train.py" in said
    )
    assert "not sent: data/ (.gitignore)" in said
    assert ".env (credentials)" in said


@pytest.mark.parametrize("install", ["sh install.sh", "make -s", "tar c src | tar x -C .."])
def test_a_setup_runs_again_when_code_that_it_read_changes(dtrain, install):
    dtrain.rent_local(1)
    dtrain.write("install.sh", "cp -r src ..")
    dtrain.write("Makefile", "../built: $(wildcard src/*)\n\tcp -r src ..; touch $@\n")

    def installed():
        done = dtrain.deploy_shell("cat ../src/*", "--setup", install)
        return dtrain.finished_logs("--raw").strip(), "skipped" not in done.stderr

    dtrain.write("train.py", "1")
    dtrain.write("src/a.py", "a")
    assert installed() == ("a", True)
    dtrain.write("train.py", "a typo mended")
    dtrain.write("src/a.py", "a")
    assert installed() == ("a", False)
    dtrain.write("src/a.py", "b")
    assert installed() == ("b", True)
    dtrain.write("src/new.py", "c")
    assert installed() == ("bc", True)
    assert installed() == ("bc", False)
    dtrain.write("src/a.py", "d")
    os.utime(dtrain.project / "src/a.py", (1, 1))  # as if edited while the last setup ran
    assert installed() == ("dc", True)
    assert installed() == ("dc", False)


def test_a_project_that_pip_installs_is_installed_again_after_an_edit(dtrain):
    dtrain.rent_local(1)
    dtrain.write("setup.py", "import setuptools; setuptools.setup(name='lib', packages=['lib'])")
    dtrain.write("scripts/train.py", "import lib; print(lib.RATE)")
    pip = f"{pytorch_python()} -m pip install -q --no-index --no-build-isolation"
    for rate in ("1", "222"):
        dtrain.write("lib/__init__.py", f"RATE = {rate}")
        dtrain(
            "deploy", "--setup", f"{pip} --upgrade --target ../site .", "--workdir", ".",
            "--env", "PYTHONPATH=../site", "--script", "scripts/train.py",
        )  # fmt: skip
        assert dtrain.finished_logs("--raw").split()[-1] == rate


def test_a_secret_of_several_lines_is_masked_however_it_is_printed(dtrain):
    dtrain.rent_local(1)
    dtrain.env["KEY"] = PEM.replace("\n", "\r\n")
    dtrain.env["ACCOUNT"] = json.dumps({"key": f"{noise(30)}\n{noise(31)}\n"}, indent=1)
    dtrain.env["WORD"] = f"{noise(12)}\\é'\"{noise(13)}"
    source = """
        import json, os
        for text in (os.environ[name] for name in ("KEY", "ACCOUNT", "WORD")):
            print(text, repr(text), json.dumps(text), text.split(), text.encode())
        print(json.loads(os.environ["ACCOUNT"])["key"], "{ ordinary key }")
    """
    dtrain.deploy_python(source, "--secret", "KEY", "--secret", "ACCOUNT", "--secret", "WORD")
    log = dtrain.finished_logs("--raw")
    assert "{ ordinary key }" in log
    for part in (*PEM.splitlines()[1:-1], *map(noise, (30, 31, 12, 13))):
        assert part not in log


def test_an_env_files_plain_settings_do_not_garble_the_log(dtrain):
    dtrain.rent_local(1)
    dtrain.write("vars", "MODE=train\nDB_PASS=hunter2\nPIN=123456\nX=a-longer-value\n")
    dtrain.deploy_shell("echo train_loss $DB_PASS $PIN $X", "--env-file", "vars")
    assert dtrain.finished_logs("--raw") == "train_loss *** *** ***\n"


def test_a_submodule_that_is_not_checked_out_is_named(dtrain):
    dtrain.write("t.py", "")
    commit_all(dtrain)
    (dtrain.project / "kernels").mkdir()
    link = ["update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},kernels"]
    subprocess.run(["git", *link], cwd=dtrain.project, check=True)
    said = dtrain("launch", "--provider", "local", "--dry-run", "--script", "t.py").stderr
    assert "kernels/ (empty; try `git submodule update --init`)" in said
