"""`python timed.py OUTPUT COMMAND...` prints the command's seconds and peak megabytes.

A child's peak starts from its parent's size, so the parent must be this small process and not the harness.
"""

import resource
import subprocess
import sys
import time

if __name__ == "__main__":
    with open(sys.argv[1], "wb") as output:
        began = time.perf_counter()
        subprocess.run(sys.argv[2:], stdout=output, check=True)
        seconds = time.perf_counter() - began
    print(seconds, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6)
