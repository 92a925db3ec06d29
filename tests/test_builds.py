import re
import subprocess
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

import innolab as lab
from helpers import BRIEF, SMALL, require
from innolab import processes
from innolab.load import sysbench
from innolab.programs import compiler
from innolab.tools.builds import branches
from innolab.tools.tracing import stepper

LOOP = r"""
#include <stdio.h>
volatile long sink;
__attribute__((noinline)) void always(void) { sink++; }
__attribute__((noinline)) void every_third(void) { sink++; }
__attribute__((noinline)) void never(void) { sink++; }
int main(int argc, char **argv) {
    puts("ready"), fflush(stdout);
    for (long i = 0;; i++) { always(); if (i % 3 == 0) every_third(); if (argc > 1) never(); }
}
"""


def bolted(path):
    return b".note.bolt_info" in Path(path).read_bytes()


@pytest.mark.parametrize("kind", ["-pie", "-no-pie"])
def test_a_trace_counts_each_call_exactly(tmp_path, kind):
    require(stepper.missing())
    program = tmp_path / "loop"
    subprocess.run(
        [*compiler.command(), "-O0", "-fPIC", kind, "-xc", "-o", program, "-"], input=LOOP.encode(), check=True
    )
    symbols = re.findall(r"0*(\w+) T (\w+)", subprocess.check_output(["nm", program], text=True))
    running = processes.spawn([program], stdout=subprocess.PIPE)
    try:
        running.stdout.readline()
        taken = [line.split() for line in branches.trace(running.pid, 1)[program].splitlines() if line[0] == "B"]
    finally:
        processes.kill(running)
    calls = {name: sum(int(count) for _, _, to, count, _ in taken if to == at) for at, name in symbols}
    assert calls["always"] > 30 and abs(calls["always"] - 3 * calls["every_third"]) <= 3 and calls["never"] == 0


@pytest.mark.slow
def test_a_sampled_build_serves_load_and_each_repeat_gets_its_own_copy(study):
    sampled = lab.Bolt("point_select", SMALL, seconds=2)
    require(sampled.missing())

    def inspect(server):
        yield
        program = psutil.Process(server.pid).exe()
        return {"trials": {"bolted": bolted(program), "file": Path(program).stat().st_ino}}

    builds = {"stock": None, "copy": replace(sampled, profile="none", builds=2), "bolt": sampled}
    options = BRIEF | {"build": lambda arm: builds[arm["build"]], "probes": [inspect], "repeats": 2}
    trials = study.measure("race", lab.grid(build=list(builds)), **options).trials
    by_build = trials.groupby("build")
    assert by_build.bolted.all().to_dict() == {"stock": False, "copy": False, "bolt": True} and not trials.errors.any()
    assert by_build.file.nunique().to_dict() == {"stock": 1, "copy": 2, "bolt": 1}


@pytest.mark.slow
def test_sysbench_runs_with_its_optimized_libraries(study):
    traced = lab.Bolt("point_select", SMALL, seconds=2, profile="trace", libraries=True)
    require(traced.missing() or sysbench.missing())

    def inspect(_):
        yield
        (client,) = [child for child in psutil.Process().children() if child.name() == "sysbench"]
        (library,) = {part.path for part in client.memory_maps() if re.search(r"lib(mariadb|mysql\w+)\.so", part.path)}
        return {"trials": {"bolted": bolted(client.exe()) and bolted(library)}}

    options = BRIEF | {"driver": "sysbench", "client_build": traced, "probes": [inspect], "slice_s": 0.1}
    assert study.measure("race", [{}], **options).trials.bolted.item()
    with pytest.raises(lab.LabError, match="client_build needs"):
        study.measure("wrong", [{}], **options | {"driver": "native"})
