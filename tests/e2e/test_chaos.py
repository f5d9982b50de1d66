"""A short twin run, and proof that its referee can fail."""

import re
import subprocess
import sys


def chaos(*arguments):
    return subprocess.run([sys.executable, "-m", "bench.chaos", *arguments], capture_output=True, text=True)


def test_no_promise_is_broken_in_a_short_run():
    done = chaos("--workloads=66", "--warden")
    assert (done.returncode, done.stdout.splitlines()[-1:]) == (0, ["Broken promises: 0"]), done.stdout + done.stderr


def test_the_last_release_is_caught():
    done = chaos("--workloads=66", "--warden", "--released")
    assert done.returncode == 1, done.stdout + done.stderr
    *_, broken, count = done.stdout.splitlines()
    assert count == "Broken promises: 1", done.stdout
    assert re.fullmatch(r"keeps routing: .*name='waiter'.* waits beside room in \['4x4', '4x8'\]", broken)
