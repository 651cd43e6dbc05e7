"""Runs Python under the mpiexec that was installed beside it."""

import os
import shutil
import subprocess
import sys
import sysconfig


def mpiexec(ranks, *arguments, **variables):
    path = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    command = [shutil.which("mpiexec", path=path), "-n", ranks, sys.executable, *arguments]
    environment = os.environ | variables
    return subprocess.run([*map(str, command)], capture_output=True, text=True, env=environment, timeout=300)
