import platform
import subprocess
import sys

import pytest

SCRIPT = """
import ctypes, runpy, sys

blocks = [0] * 200  # A list that grew among the blocks would pin the heap.

def resident_after_freeing():
    for k in range(200):
        blocks[k] = ctypes.memset(libc.malloc(2**20), 1, 2**20)
    for block in blocks:
        libc.free(block)
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if "VmRSS" in line) // 1024

libc = ctypes.CDLL(None)
libc.malloc.restype, libc.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
with runpy.run_path(sys.argv[1])["keeping_freed_memory"]():
    print(resident_after_freeing())
print(resident_after_freeing())
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_freed_memory_is_kept_during_a_trial_only():
    from depthsweep.trainers.loop import heap

    output = subprocess.check_output([sys.executable, "-c", SCRIPT, heap.__file__])
    during, after = map(int, output.split())
    assert during > 200 and after < 100
