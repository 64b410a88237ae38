import dataclasses
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.pictures import picture, write_class_folders
from support.planning import jobs_of, plan, run_without_ray

from uqsweep.orchestrator.planning.jobs import FitJob, fit_of, lineage
from uqsweep.orchestrator.scheduling.graph import JobGraph
from uqsweep.orchestrator.scheduling.packing import Packing
from uqsweep.orchestrator.scheduling.resources import Capacity, Node, Request


def fits(sweep, method=None):
    jobs = jobs_of(sweep).values()
    return [j for j in jobs if isinstance(j, FitJob) and method in (None, j.method)]


def test_all_25_methods_share_the_deep_ensembles_networks(pictures, tmp_path):
    sweep = plan(pictures, tmp_path, "de.members=3", methods="all", binary="ant,bee")
    assert len({trial.id.method for trial in sweep.trials}) == 25
    assert len(sweep.trials) == 3 * (17 + 2 * 8)
    assert len(fits(sweep, "sgd")) == 2 * 3  # ood reuses the binary model
    assert len(fits(sweep, "swag")) == 2 * 2


def test_ensemble_members_of_different_seeds_never_overlap(pictures, tmp_path):
    sweep = plan(pictures, tmp_path, "de.members=5", methods="de", seeds=6)
    assert len({job.seed for job in fits(sweep, "sgd")}) == 30


def test_a_key_changes_with_all_that_shapes_a_fit(pictures, tmp_path):
    job, other = (trial.fit for trial in plan(pictures, tmp_path, methods="mcd", seeds=2).trials)
    problem = {
        "arch": "x",
        "classes": 9,
        "channels": 3,
        "size": 9,
        "pretrained": "x",
        "arch_version": "x",
    }
    changes = [
        {"method": "de"},
        {"version": "2"},
        {"settings": {"samples": 1}},
        {"seed": 1},
        {"train": job.validation},
        {"validation": job.train},
        {"parents": other.parents},
        *({"problem": dataclasses.replace(job.problem, **{k: v})} for k, v in problem.items()),
    ]
    keys = {dataclasses.replace(job, **change).key for change in changes}
    assert len(keys - {job.key}) == len(changes)


@pytest.fixture(scope="module")
def baseline(pictures, tmp_path_factory):
    sweep = plan(
        pictures, tmp_path_factory.mktemp("run"), "sgd.lr=0.01", methods="sgd,mcd,de,gb", seeds=2
    )
    return sweep, {trial.id: trial.fit.key for trial in sweep.trials}


@given(
    st.lists(st.sampled_from(["sgd", "mcd", "de", "gb"]), min_size=1, unique=True),
    st.sampled_from(["0.01", "1e-2", ".010"]),
    st.sampled_from(["0.5", "0.1,0.2"]),
)
def test_keys_do_not_depend_on_what_else_is_asked_or_how(baseline, methods, lr, thresholds):
    sweep, keys = baseline
    data, out = sweep.planner.settings.data, sweep.run.path
    again = plan(data, out, f"sgd.lr={lr}", methods=methods, thresholds=thresholds)
    assert all(keys[trial.id] == trial.fit.key for trial in again.trials)


def test_a_list_of_values_makes_variants_of_the_method_and_its_children(pictures, tmp_path):
    sweep = plan(pictures, tmp_path, "sgd.epochs=1,2", methods="sgd,mcd,lr")
    named = {(t.id.method, t.id.arch, t.id.variant): t for t in sweep.trials}
    assert set(named) == {
        ("lr", "pixels", "base"),
        *(("sgd", "small", f"epochs={n}") for n in (1, 2)),
        *((m, "small", f"sgd.epochs={n}") for n in (1, 2) for m in ("mcd", "lr")),
    }
    assert next(lineage(named["mcd", "small", "sgd.epochs=2"].fit)).settings["epochs"] == 2


def test_changing_the_test_images_changes_no_fitted_model(tmp_path):
    original = write_class_folders(tmp_path / "original", count=20)
    methods = "sgd,mcd,de,gb,lr,gp,dl"
    before = run_without_ray(plan(original, tmp_path / "a", "sgd.epochs=1", methods=methods))
    changed = shutil.copytree(original, tmp_path / "changed")
    table = before.planner.dataset.table
    for number, name in enumerate(table.loc[table["split"] == "test", "image"]):
        colour = picture([5, number]).convert("RGB")
        colour.putpixel((0, 0), (255, 0, 0))
        colour.save(changed / name)
    after = run_without_ray(plan(changed, tmp_path / "b", "sgd.epochs=1", methods=methods))

    assert after.planner.dataset.table["split"].tolist() == table["split"].tolist()
    assert after.trials[0].predictions[0].key != before.trials[0].predictions[0].key
    assert [job.key for job in fits(after)] == [job.key for job in fits(before)]
    for job in fits(before):
        old, new = (sweep.store.record(job.key).files for sweep in (before, after))
        for part, file in old.items():
            if not file.endswith(".skops"):  # those hold memory addresses
                assert before.store.read(file) == after.store.read(new[part]), (job.label, part)


def test_the_longest_path_starts_first_and_a_failure_drops_only_its_dependants(pictures, tmp_path):
    jobs = jobs_of(plan(pictures, tmp_path, methods="lr,mcd"))
    graph = JobGraph(jobs, lambda job: "any")
    first = next(job for job in iter(lambda: graph.take("any"), None) if not job.instance.helper)
    assert first.method == "sgd"
    graph.fail(first)
    assert all("pixels" in job.label for job in graph.unsettled.values())
    assert len(graph.unsettled) == 6


def test_each_trial_is_complete_before_the_next_fit_starts(pictures, tmp_path):
    sweep = plan(pictures, tmp_path, methods="sgd,swag,sghmc,rf", seeds=2)
    graph, done = JobGraph(jobs_of(sweep), lambda job: "any"), set()
    while job := graph.take("any"):
        if any(job is trial.fit for trial in sweep.trials):
            assert all(done >= t.jobs.keys() for t in sweep.trials if t.fit.key in done)
        graph.finish(job)
        done.add(job.key)
    assert done == jobs_of(sweep).keys()


def test_only_jobs_that_run_a_network_hold_a_gpu(pictures, tmp_path):
    sweep = plan(pictures, tmp_path, "image_size=64", methods="lr", archs="small,resnet18")
    capacity = Capacity((Node(cpus=8, gpus=2, memory=64e9),))
    held = {
        f"{job.label.split(' (')[0]} {fit_of(job).problem.arch}": capacity.request_for(job).gpus
        for job in jobs_of(sweep).values()
    }
    assert {name: gpus for name, gpus in held.items() if gpus} == {
        f"{job} {arch}": gpus
        for job in ("sgd", "features", "extraction of features", "novelty", "scoring of novelty")
        for arch, gpus in (("small", 0.25), ("resnet18", 1))
    }
    assert capacity.slots(Request(1, 0.25)) == 8
    assert capacity.slots(Request(1, 1)) == 2


def test_small_jobs_are_packed_by_the_peak_of_their_kind(pictures, tmp_path):
    sweep = plan(pictures, tmp_path, "image_size=64", archs="small,resnet18", seeds=3)
    jobs, packing = jobs_of(sweep), Packing(Capacity((Node(cpus=8, gpus=1, memory=64e9),)))
    graph = JobGraph(jobs, lambda job: packing.request_for(job).gpus)
    assert graph.ready() == {0.25: 3, 1: 3}
    small, large = graph.take(0.25), graph.take(1)
    assert not packing.observe(large, 0.01)
    for peak, share in ((0.05, 0.125), (0.11, 0.25), (0.3, 0.5), (0.1, 0.5)):
        packing.observe(small, peak)
        graph.reassign_lanes()
        assert graph.ready() == {share: 2, 1: 2}
    graph.finish(small)
    assert graph.ready() == {0.5: 2, 1: 2, 0.25: 2}  # its prediction and novelty are other kinds
    assert packing.observe(small, 1.0)
    assert packing.request_for(small) == Request(1, 1.0)
