"""The claims that need many cores, on machines that we do not have: what is planned there, and what is concluded."""

import math
import re
import shlex
from dataclasses import replace

import pytest
from typer.testing import CliRunner

import innolab as lab
from helpers import ROOT
from innolab.cli import main, notebooks
from innolab.servers import dialect, engines
from machines import SHAPES, layout
from simulating import World, simulate

pytestmark = pytest.mark.slow  # the plans ask the real engines which settings they know

RUNBOOK = (ROOT / "runbooks/at-scale.md").read_text()
(COMMAND,) = [shlex.split(line) for line in RUNBOOK.splitlines() if line.startswith("./lab reproduce many-cores")]
ENGINES = COMMAND[COMMAND.index("engines") + 1]
FIGURES = {
    "scalability": {"500k-cores", "500k-best-of", "500k-scaling"},
    "hot_mutexes": {"500k-single-table", "leapfrog-tables", "leapfrog-read-only", "leapfrog-read-write"},
    "trx_list_contention": {"500k-transactions", "trx-wrapped", "trx-autocommit", "500k-beside-writers"},
}
# The sets that the articles used and the machine has, as cores and CPUs.
WITH_32 = [(8, 16), (16, 16), (16, 32), (32, 32), (32, 64)]
SETS = {"16 with hyperthreads": WITH_32[:3], "48": [(8, 8), (16, 16), (32, 32)], "2 x 28": WITH_32, "2 x 64": WITH_32}
LARGE, SMALL = ["48", "2 x 28", "2 x 64"], ["8", "8 fast and 16 slow"]
ONE_CURVE = {"transports": "socket", "spin_wait_delays": 6}  # a smaller matrix, where its plan is not the point
# Every engine meets the same wall, and none falls. In the second, only a third table helps.
NO_EFFECT = World(dict.fromkeys(ENGINES.split(","), 100e3), {}, (1, 1, 1), 1)
NO_EFFECT_ON_TABLES = replace(NO_EFFECT, by_tables=(1, 0.8, 1))


@pytest.fixture(scope="module")
def on(tmp_path_factory):
    """The runbook's command for one study. Each case is simulated once, whichever tests look at it."""
    done = {}

    def simulated(shape, study, world=None, **values):
        key = repr((shape, study, world, values))
        if key not in done:
            with pytest.MonkeyPatch.context() as patch:
                folder = tmp_path_factory.mktemp(study)
                done[key] = simulate(patch, folder, shape, study, world or World(), **{"engines": ENGINES} | values)
        return done[key]

    return simulated


def size(shape, cpus):
    return layout(shape).set_index("cpu").core[list(cpus)].nunique(), len(cpus)


def sets_of(shape, trials):
    return sorted(size(shape, cpus) for cpus in {trial.setup.server.server_cpus for trial in trials})


def assert_one_arm_at_a_time(done):
    for name, made in done.plans.items():
        assert not made.summary["side_by_side"]
        for group in done.groups(name):
            assert len(group.servers()) == 1
            for setup in (trial.setup for trial in group.trials):
                cpus, load = setup.server.server_cpus, setup.load
                assert cpus and load.client_cpus == cpus and load.processes == len(cpus) // 2
                assert load.warmup_s >= 1 and load.seconds >= (2 if load.threads < 2000 else 9)
                assert group.slice_s in (None, load.seconds)
                assert group.slice_s or group.design.paired  # either has the data read into memory first


def most_connections(trials, cpus):
    return max(trial.setup.load.threads for trial in trials if len(trial.setup.server.server_cpus) == cpus)


def verdicts(done):
    return set(done.findings.verdict)


def check_scalability(on, shape):
    done = on(shape, "scalability")
    if shape in SMALL:
        assert verdicts(done) == {"not_testable"} and done.findings.reason.str.contains("cores. On a machine").all()
        assert sets_of(shape, done.trials("winners")) == ([(4, 4), (8, 8)] if shape == "8" else [(4, 8), (8, 16)])
        assert not any(layout(shape).slow[list(one.setup.server.server_cpus)].any() for one in done.trials("matrix"))
        return
    assert_one_arm_at_a_time(done)
    assert sets_of(shape, done.trials("matrix")) == sets_of(shape, done.trials("winners")) == SETS[shape]
    assert all(most_connections(done.trials("matrix"), cpus) >= 16 * cpus for _, cpus in SETS[shape])
    assert all(done.figures[name] for name in FIGURES["scalability"]) and len(done.findings) == 8
    absent = on(shape, "scalability", NO_EFFECT, **ONE_CURVE).findings
    assert absent[absent.verdict == "reproduced"].claim.str.contains("gains less than").all()  # as it does there
    if shape not in LARGE:
        judged = done.findings[done.findings.verdict != "not_testable"]
        assert judged[["figure_id", "verdict"]].to_numpy().tolist() == [["500k-best-of", "reproduced"]]
        assert done.findings.drop(judged.index).reason.str.contains("lacks 32 cores").all()
        return
    suffix = "" if shape == "48" else "-HT"
    assert verdicts(done) == {"reproduced"}
    assert done.findings.claim.str.contains(f"from 16 cores{suffix} to 32 cores{suffix})", regex=False).sum() == 2
    assert done.findings.set_index("figure_id").measured["500k-cores"] == pytest.approx(2, rel=0.03)


def check_hot_mutexes(on, shape):
    done = on(shape, "hot_mutexes")
    assert len(done.findings) == 5
    if shape not in LARGE:
        assert verdicts(done) == {"not_testable"} and done.findings.reason.str.contains("./lab reproduce").all()
        assert not done.plans and (shape in SMALL or done.findings.reason.str.contains("only 16 cores").all())
        return
    assert_one_arm_at_a_time(done)
    cores, cpus = SETS[shape][-1]
    for name in ("single_table", "tables", "oltp_read_only", "oltp_read_write"):
        assert sets_of(shape, done.trials(name)) == [(cores, cpus)]
        assert most_connections(done.trials(name), cpus) == 4 * cpus
        assert not done.plans[name].summary["emulated_disks"]
    assert verdicts(done) == {"reproduced"} and all(done.figures[name] for name in FIGURES["hot_mutexes"])
    assert "reproduced" not in verdicts(on(shape, "hot_mutexes", NO_EFFECT_ON_TABLES))


def check_trx_list_contention(on, shape):
    done = on(shape, "trx_list_contention")
    untested = done.findings[done.findings.verdict != "reproduced"]
    assert set(untested.verdict) == {"not_testable"}
    assert set(untested.figure_id) == {"500k-beside-writers", *["trx-autocommit"] * (shape in SMALL)}
    assert "reproduced" not in verdicts(on(shape, "trx_list_contention", NO_EFFECT))
    busy = done.findings.drop(untested.index).query("claim.str.contains('4096')")
    if shape in SMALL:  # the stand-in, which says that it is one
        assert len(busy) == 3 and busy.reason.str.contains("Clients pause").all() and done.figures["500k-transactions"]
        return
    assert_one_arm_at_a_time(done)
    cpus = 16 if shape == "48" else 32
    for name, most in {"sweep": 4096, "autocommit": 4096, "beside": 4 * cpus}.items():
        assert sets_of(shape, done.trials(name)) == [(16, cpus)] and most_connections(done.trials(name), cpus) == most
        assert not any(trial.setup.pauses() for trial in done.trials(name))
    assert all("BEGIN" in trial.setup.scripts[0].text for trial in done.trials("sweep"))
    assert len(busy) == 4 and all(done.figures[name] for name in FIGURES["trx_list_contention"])


def check_the_runbook(on, shape):
    """Its table is rounded up. The time is that of the plans, the data once, and the runbook's two allowances."""
    studies = [on(shape, study) for study in FIGURES]
    plans = [made.summary for done in studies for made in done.plans.values()]
    starts = sum(len(group.servers()) for done in studies for name in done.plans for group in done.groups(name))
    planned_s = sum(one["seconds"] - one["loading_s"] for one in plans) + max(one["loading_s"] for one in plans)
    each_start, installing = map(int, re.search(r"(\d+) s more for each start.*?(\d+) minutes", RUNBOOK, re.S).groups())
    in_all = math.ceil((planned_s + each_start * starts) / 60 + installing)
    memory, disk = (math.ceil(max(one[key] for one in plans) / 2**30) for key in ("memory_bytes", "disk_bytes"))
    row = f"| {math.ceil(planned_s / 60)} min | {starts} | {in_all} min | {memory} GB | {disk} GB |"
    assert re.search(rf"^\| {shape.replace('x', '×')} cores[^|]*{re.escape(row)}$", RUNBOOK, re.M), row
    assert in_all < 120


@pytest.mark.parametrize("shape", SHAPES)
def test_each_claim_is_judged_on_the_articles_cpus_or_not_at_all(on, shape):
    """One test for each machine, since its checks share their simulations."""
    check_scalability(on, shape)
    check_hot_mutexes(on, shape)
    check_trx_list_contention(on, shape)
    if shape in LARGE:
        check_the_runbook(on, shape)


@pytest.mark.parametrize("study", FIGURES)
def test_trials_that_the_client_limited_bear_no_verdict(on, study):
    done = on("48", study, World(limit="client CPU"), **(ONE_CURVE if study == "scalability" else {}))
    assert verdicts(done) == {"not_testable"} and done.findings.reason.str.contains("The client, and not").all()


def test_the_default_command_for_500k_scaling_needs_nothing_more_and_can_say_no(on):
    """Here every engine scales."""
    done = on("48", "scalability", World({}, {}), figure="500k-scaling", engines=None)
    judged = done.findings.dropna(subset="measured")
    assert len(judged) == 4
    assert judged[judged.verdict == "reproduced"].claim.tolist() == [
        "In the last doubling to 32 cores, mysql-5.7 gains more than 10%"
    ]


@pytest.mark.parametrize(
    ("cpus", "judged"), [("16 cores,16 cores-HT,32 cores", "from 16 cores to 32 cores"), ("32 cores,64 cores", None)]
)
def test_chosen_sets_get_a_verdict_only_from_16_cores_to_32_alike(on, cpus, judged):
    findings = on("2 x 64", "scalability", cpus=cpus, engines="mysql-5.7", **ONE_CURVE).findings
    verdict, claim = findings.set_index("figure_id").loc["500k-cores", ["verdict", "claim"]]
    assert (verdict == "reproduced" and judged in claim) if judged else verdict == "not_testable"


def test_readers_beside_writers_are_judged_on_the_preview_that_the_article_had(on):
    for world, verdict in [(World(), "reproduced"), (World(spared_by_writers=("mysql-5.7",)), "contradicted")]:
        done = on(
            "48", "trx_list_contention", replace(world, version_of_57="mysql-5.7.1"), figure="500k-beside-writers"
        )
        assert done.findings.set_index("figure_id").verdict["500k-beside-writers"] == verdict


@pytest.mark.parametrize(("planted_cost", "verdict"), [(0.1, "contradicted"), (0.5, "differs_here")])
def test_a_lost_race_contradicts_the_leapfrog_only_where_a_lock_can_cost_as_much(on, planted_cost, verdict):
    world = World({"mysql-5.7": 60e3}, {}, with_planted_lock=planted_cost)
    assert verdicts(on("48", "hot_mutexes", world, figure="leapfrog-read-only")) == {"traced", verdict}


def test_an_engine_that_stops_rising_early_has_not_fallen(on):
    done = on("48", "trx_list_contention", World(falls_from={}), figure="500k-transactions")
    assert verdicts(done) == {"inconclusive"}


@pytest.mark.parametrize("figure_id", sorted(FIGURES["hot_mutexes"]))
def test_one_figure_times_only_the_arms_that_it_draws(on, figure_id):
    done = on("48", "hot_mutexes", figure=figure_id)
    ((name, made),) = [(name, made) for name, made in done.plans.items() if name != "control"]
    factors = [factor for factor in done.trials(name)[0].arm if factor in done.drawn[figure_id]]
    assert len(done.drawn[figure_id][factors].drop_duplicates()) == made.summary["arms"]


def test_the_stand_in_for_56_keeps_a_table_cache_for_a_thousand_connections():
    """Later MariaDB multiplies the size by the instances, and this one has none."""
    asked = {"table_open_cache_instances": 16}
    assert "table_open_cache" not in dialect.translate(engines.resolve("xtradb-5.6"), asked)[0]


def test_later_engines_do_not_stand_in_for_those_that_lacked_their_cures(on):
    assert verdicts(on("48", "hot_mutexes", engines="mysql-5.7,mysql-8.4", threads=8)) == {"not_testable"}


@pytest.mark.parametrize("study", FIGURES)
def test_the_whole_study_runs_at_the_articles_size_and_draws_the_timed_figures(on, study):
    values = {"scalability": ONE_CURVE, "trx_list_contention": {"engines": f"{ENGINES},mysql-8.4"}}.get(study, {})
    done = on("48", study, figure="", profile="full", **values)
    timed = done.findings[done.findings.figure_id.isin(FIGURES[study] - {"500k-beside-writers"})]
    timed = timed[(timed.verdict != "traced") & (timed.match != "mechanism")]
    assert set(timed.verdict) == {"reproduced"} and all(done.figures[name] for name in FIGURES[study])
    assert_one_arm_at_a_time(done)


def test_the_command_runs_each_study_once_and_gathers_their_figures(tmp_path, monkeypatch):
    def execute(study, values, _):
        assert values == {"engines": ENGINES, "figure": "many-cores"}
        (figures := tmp_path / study / "figures").mkdir(parents=True)
        for name in (*FIGURES[study], "a-picture-of-its-own"):
            for kind in ("png", "svg", "csv", "txt"):
                (figures / f"{name}.{kind}").touch()
        return figures.parent

    monkeypatch.setattr(main, "_execute", execute)
    monkeypatch.chdir(tmp_path)
    assert set(notebooks.drawing("many-cores")) == set(FIGURES)
    for more, message in {"-p tables 1": "Unknown parameter tables", "-p run_dir x": "one run_dir"}.items():
        refused = CliRunner().invoke(main.app, [*COMMAND[1:], *more.split()]).exception
        assert isinstance(refused, lab.LabError) and message in str(refused) and not list(tmp_path.glob("*/figures"))
    assert CliRunner().invoke(main.app, COMMAND[1:], catch_exceptions=False).exit_code == 0
    assert {path.stem for path in (tmp_path / COMMAND[-1]).glob("*.png")} == set().union(*FIGURES.values())
