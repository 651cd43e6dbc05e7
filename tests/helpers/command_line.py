"""Runs `gradchain` as a user does."""

import os
import subprocess
import sys


def command(*arguments, status=0, **environment):
    line = [sys.executable, "-m", "gradchain", *map(str, arguments)]
    done = subprocess.run(line, capture_output=True, text=True, env=os.environ | environment)
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done
