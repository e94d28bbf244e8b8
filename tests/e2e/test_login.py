"""Programs get what a login gets, whatever the shell and its start-up files do."""

from support import PATIENCE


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
