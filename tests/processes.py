"""New processes for the tests. Importing TensorFlow in each would take longer than its work."""

import multiprocessing
import os
import runpy
import sys

import tfrl

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["tfrl"])


def in_new_process(function, *arguments):
    """Call `function` in a process that has only imported tfrl. Returns its exit status."""
    child = _FORKS.Process(target=_call, args=(function, *arguments))
    child.start()
    child.join()
    return child.exitcode


def run_command(folder, name, *arguments):
    """`python -m apps.NAME ...` in `folder`, in such a process. It must succeed."""
    assert in_new_process(_command, folder, name, *arguments) == 0


def _call(function, *arguments):
    tfrl.enable_compile_cache()
    function(*arguments)


def _command(folder, name, *arguments):
    os.chdir(folder)
    sys.argv = [name, *arguments]
    runpy.run_module(f"apps.{name}", run_name="__main__")
