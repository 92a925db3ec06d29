"""Runs between fork and exec: ties a child to its parent's life, and places it. See processes.spawn."""

import ctypes
import os
import resource
import signal
import sys

PR_SET_PDEATHSIG, PR_SET_SPECULATION_CTRL, PR_SET_PTRACER, PR_SPEC_DISABLE = 1, 53, 0x59616D61, 4


def main(parent: str, cpus: str, controls: str, preload: str, files: str, *command: str) -> None:
    libc = ctypes.CDLL(None, use_errno=True)

    def prctl(*arguments: int) -> int:
        return int(libc.prctl(*map(ctypes.c_ulong, (*arguments, 0, 0, 0)[:5])))

    prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != int(parent):  # it died before the line above
        sys.exit(1)
    prctl(PR_SET_PTRACER, int(parent))  # lets the parent's own probes attach without root
    for control in controls.split():
        if prctl(PR_SET_SPECULATION_CTRL, int(control), PR_SPEC_DISABLE):
            sys.exit(os.strerror(ctypes.get_errno()))
    if cpus:
        os.sched_setaffinity(0, map(int, cpus.split()))
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(int(files), hard_limit), hard_limit))
    if preload:
        os.environ["LD_PRELOAD"] = preload
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        sys.exit(f"fatal cannot run {command[0]}: {error.strerror}")


if __name__ == "__main__":
    main(*sys.argv[1:])
