"""What the binary says about itself."""

import subprocess

import headrace


def test_completions_know_the_commands_and_their_flags(make_project):
    project = make_project(init=False)
    script = project.run("completions", "bash").stdout
    ask = 'COMP_WORDS=(headrace export --col); COMP_CWORD=2; _headrace headrace --col export; echo "$COMPREPLY"'
    offered = subprocess.run(["bash"], input=script + ask, capture_output=True, text=True)
    assert offered.stdout == "--columns\n"
    assert project.run("--version").stdout == f"headrace {headrace.__version__}\n"
