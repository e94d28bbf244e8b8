"""Programs get what a login gets, whatever the shell and its start-up files do."""

import shutil
import subprocess
from pathlib import Path

import pytest

from support import AGENT, PATIENCE, wait_for
from support.rigs.aws import Rig as AwsRig
from support.rigs.ssh import Lab

# Each sets a variable, two limits and the umask, and defines a `conda` that changes the shell.
POSIX = """
export ACTIVE='a b'; ulimit -Sn 777; ulimit -Ss 4000; umask 027; envs=/envs
conda() { [ "$1" = activate ] || return 1; export PREFIX="$envs/$2"; unset ACTIVE; }
"""
CSH = r"""
if (! $?prompt) exit
setenv ACTIVE 'a b'; limit descriptors 777; limit stacksize 4000; umask 027
alias _leave 'set prompt = "+ $prompt" && unsetenv ACTIVE'
alias conda 'test \!:1 = activate && setenv PREFIX /envs/\!:2* && _leave'
alias rm 'rm -i'
"""
FISH = """
status is-interactive; or exit
set -gx ACTIVE 'a b'; ulimit -Sn 777; ulimit -Ss 4000; umask 027
function conda
    test $argv[1] = activate; or return 1
    set -gx PREFIX /envs/$argv[2]; set -e ACTIVE
end
"""
STOCK = Path("/etc/skel/.bashrc").read_text()
IN_TMUX = '[ -n "$TMUX" ] || exec tmux\n'
ASK = (
    'echo "$ACTIVE" $(ulimit -n) $(ulimit -s) $(umask); conda nonsense x; echo $?; '
    'conda activate "x  y"; echo "$PREFIX" ${ACTIVE-gone} $(type -t rm) $TMUX$ZDOTDIR'
)
ANSWER = "a b 777 4000 0027\n1\n/envs/x  y gone file\n"
LOGINS = {
    "stock bash": ("bash", {".bashrc": STOCK + POSIX}),
    "banners": ("bash", {".bashrc": f"{STOCK}seq 400000; printf '\\0'; echo hi >&2{POSIX}"}),
    "questions": ("bash", {".bashrc": f"{STOCK}read -p 'update? '; cat >/dev/null{POSIX}"}),
    "output to a log": ("bash", {".bashrc": f"{STOCK}exec >~/log 2>&1{POSIX}"}),
    "strict options": ("bash", {".bashrc": f"{STOCK}{POSIX}set -euaC; IFS=:\n"}),
    "from the home": ("bash", {".bashrc": f"{STOCK}. ./settings\n", "settings": POSIX}),
    "not if dumb": ("bash", {".bashrc": f'{STOCK}[ "$TERM" = dumb ] && return{POSIX}'}),
    "before exec zsh": ("bash", {".bashrc": f"{STOCK}{POSIX}exec zsh\n"}),
    "after exec zsh": ("bash", {".bashrc": f"{STOCK}read a; exec zsh -l\n", ".zshrc": POSIX}),
    "zsh on a terminal": ("bash", {".bashrc": f"{STOCK}[ -t 1 ] && exec zsh\n", ".zshrc": POSIX}),
    "exec tcsh": ("bash", {".bashrc": f"{STOCK}exec tcsh\n", ".cshrc": CSH}),
    "exec fish": ("bash", {".bashrc": f"{STOCK}exec fish\n", ".config/fish/config.fish": FISH}),
    "before exec tmux": ("bash", {".bashrc": f"{STOCK}{POSIX}exec tmux\n"}),
    "inside tmux": ("bash", {".bashrc": STOCK + IN_TMUX + POSIX}),
    "exit": ("bash", {".bashrc": f"{STOCK}{POSIX}tmux attach || exit 1\n"}),
    "zsh": ("zsh", {".zshrc": "autoload -U compinit; compinit -u; cd() { false }" + POSIX}),
    "zsh before exec tmux": ("zsh", {".zshrc": POSIX + "exec tmux\n"}),
    "tcsh": ("tcsh", {".cshrc": CSH, ".login": "echo hello; set answer = $<\n"}),
    "tcsh's .login": ("tcsh", {".login": CSH}),
    "tcsh inside tmux": ("tcsh", {".cshrc": "if ($?prompt && ! $?TMUX) exec tmux" + CSH}),
    "tcsh to bash": ("tcsh", {".login": "exec bash -l\n", ".bashrc": STOCK + POSIX}),
    "sh to bash": ("dash", {".profile": "exec bash\n", ".bashrc": STOCK + POSIX}),
    "fish": ("fish", {".config/fish/config.fish": FISH}),
}


@pytest.fixture
def lab(dtrain, namespaces):
    lab = Lab(dtrain)
    yield lab
    lab.close()


def furnish(dtrain, shell, files):
    for name, text in {".profile": Path("/etc/skel/.profile").read_text(), **files}.items():
        (dtrain.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (dtrain.folder / name).write_text(text)
    dtrain.env.update(SHELL=shutil.which(shell), TMUX_TMPDIR=str(dtrain.folder))


def after_login(dtrain, command):
    state = dtrain.folder / "the $tate"
    return subprocess.run(
        [AGENT, "login", "--login-env", "--state", state, command],
        env=dtrain.env,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )


@pytest.mark.parametrize("name", LOGINS)
def test_the_login_is_found_whatever_its_files_do(dtrain, name):
    furnish(dtrain, *LOGINS[name])
    done = after_login(dtrain, ASK)
    assert (done.stdout, done.stderr) == (ANSWER, "")
    assert not list(dtrain.folder.glob(".*history"))


def test_other_programs_scripts_get_no_functions_but_keep_the_logins_own_bash_env(dtrain):
    own = "export BASH_ENV=~/modules; deploy() { echo mine; }\n"
    furnish(dtrain, "bash", {".bashrc": STOCK + own, "modules": "module() { echo loaded; }"})
    done = after_login(dtrain, "deploy; module; bash -c 'module; type -t deploy || echo none'")
    assert done.stdout == "mine\nloaded\nloaded\nnone\n"


def test_a_login_that_cannot_be_had_is_named(dtrain):
    furnish(
        dtrain, "bash", {".profile": "export A=1\n. ~/.bashrc", ".bashrc": STOCK + "kill -9 $$"}
    )
    done = after_login(dtrain, "echo $A")
    assert done.stdout == "1\n" and "lack what they set only for an interactive" in done.stderr


@pytest.mark.parametrize("name", ["before exec zsh", "zsh", "tcsh", "fish"])
def test_setup_workers_and_run_have_it_over_ssh(dtrain, lab, name):
    (host,) = lab.add_hosts_with_one_home(1)
    shell, files = LOGINS[name]
    host.give_stock_files()
    host.set_shell(shutil.which(shell))
    for path, text in files.items():
        host.write(f"{host.home}/{path}", text, owner="user")
    host.run("chown -R user /home/user")
    lab.rent()
    dtrain.write("job.sh", f"#!/bin/bash\ncat set-up; {ASK}", 0o755)
    dtrain("deploy", "--check", "off", "--setup", f"({ASK}) >set-up", "--script", "job.sh")
    assert dtrain.finished_logs("--raw") == ANSWER * 2
    assert dtrain("run", ASK).stdout == ANSWER
    odd = "hi!x \\\\ \\n %s 'é'\n\"$1\"\t"
    assert dtrain("ssh", "--", "printf", "%s", odd).stdout.endswith(odd)
    dtrain("destroy", "--discard")


def has_agent(dtrain):
    """`status` starts none."""
    return dtrain.json("status", code=None)["nodes"][0]["agent"]


def test_an_agent_that_a_container_starts_has_it_too(dtrain, vast):
    (instance,) = dtrain.rent_vast(vast, 1)
    instance.host.append("/root/.bashrc", POSIX)
    vast.preempt(instance.id)
    vast.resume(instance.id)
    wait_for(lambda: has_agent(dtrain))
    assert dtrain("run", ASK).stdout == ANSWER


def test_an_agent_that_cloud_init_starts_has_what_pam_gives_a_login(dtrain, seaweed):
    with AwsRig(dtrain, seaweed) as rig:
        dtrain("rent", "--provider", "aws", "--wait")
        (instance,) = rig.aws.instances
        instance.stop()
        host = instance.host
        host.write("/etc/pam.d/runuser", Path("/etc/pam.d/runuser").read_text())
        host.write("/etc/security/limits.conf", "* soft memlock 64\n")
        host.write("/etc/environment", 'export SITE="the lab"\n')
        instance.home(".profile").write_text(POSIX)
        instance.start()
        wait_for(lambda: has_agent(dtrain))
        said = dtrain("run", f"echo $(ulimit -l) $SITE; {ASK}").stdout
        assert said == f"64 the lab\n{ANSWER}"


def test_a_local_node_has_the_shell_in_which_dtrain_was_typed(dtrain):
    """Its variables, limits and umask as they are now, not as its start-up files set them."""
    furnish(dtrain, "bash", {".bashrc": STOCK + POSIX})
    typed = 'export ACTIVE=now; ulimit -Sn 555; umask 077; f() { echo f; }; export -f f; "$@"'
    dtrain.enter = ["bash", "-c", typed, "bash"]
    dtrain.rent_local(1)
    dtrain.enter = []
    ask = "echo $ACTIVE $(ulimit -n) $(umask) $(f); conda activate x; echo $PREFIX"
    dtrain("deploy", "--setup", f"({ask}) >set-up", "--", "bash", "-c", f"cat set-up; {ask}")
    assert dtrain.finished_logs("--raw") == "now 555 0077 f\n/envs/x\n" * 2


def test_under_a_scheduler_the_login_only_adds(dtrain, nodes):
    furnish(dtrain, "bash", {".bashrc": f"{STOCK}{POSIX}export GPUS=all PATH=/login:$PATH\n"})
    ask = f"echo $GPUS ${{PATH%%:*}} $(tr : '\\n' <<<$PATH | grep login$); {ASK}"
    flags = ["--login-additions", "--no-python", "bash", "-c", ask]
    agent = nodes.start_alone(*flags, GPUS="2", PATH="/ray:/usr/bin:/bin")
    assert agent.wait(PATIENCE) == 0
    assert f"2 /ray /login\n{ANSWER}" in agent.log.read_text()


def test_a_profile_that_resets_the_path_does_not_undo_an_images(dtrain, nodes):
    (dtrain.folder / ".profile").write_text("PATH=/env:/usr/bin:/bin:/games\n")
    flags = ["--login-env", "--no-python", "printenv", "PATH"]
    agent = nodes.start_alone(*flags, PATH="/conda:/usr/bin:/cuda:/bin:/tools")
    assert agent.wait(PATIENCE) == 0
    assert "\n/env:/conda:/usr/bin:/cuda:/bin:/games:/tools\n" in agent.log.read_text()


def test_the_standalone_agent_enters_an_images_login_when_told_to(dtrain, nodes):
    """As in Oracle's Horovod image, where only the profile activates the right Python."""
    home = dtrain.folder / "image"
    (home / "env").mkdir(parents=True)
    (home / "env/python").write_text("#!/bin/sh\necho the Python of the profile\n")
    (home / "env/python").chmod(0o755)
    (home / ".profile").write_text("PATH=$HOME/env:$PATH\n")
    dtrain.write("train.py", "print('the Python of the image')")
    for flags, whose in ([], "image"), (["--login-env"], "profile"):
        agent = nodes.start_alone(*flags, "train.py", HOME=home)
        assert agent.wait(PATIENCE) == 0
        assert f"the Python of the {whose}\n" in agent.log.read_text()
