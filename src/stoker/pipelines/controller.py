"""The process that runs a pipeline. It can die at any moment: its steps go on, and the next one takes them over."""

import os
import sys

from stoker.garbage import collect_seldom


def main(path: str) -> None:
    collect_seldom()
    from stoker.agent.layout import RunFolder
    from stoker.backends.local import ForkingBackend
    from stoker.launch.controller import become_controller
    from stoker.pipelines.template import Template

    become_controller(folder := RunFolder(path))
    os.environ.update((template := Template.read(folder)).variables)
    local = ForkingBackend(folder.agent)  # which loads the steps' agent while the rest is imported
    from stoker.pipelines.performing import Controller

    Controller(folder, template, local).run()


if __name__ == "__main__":
    main(*sys.argv[1:])
