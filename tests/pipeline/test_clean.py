import shutil

import pytest
from click.testing import CliRunner

from tests.support.runs import record_run
from touchstone_core.store.locking import Busy, exclusive
from touchstone_core.store.manifest import write_manifest
from touchstone_core.training.checkpoints import checkpoint_at
from touchstone_pipeline.cli import touchstone
from touchstone_pipeline.run.folder import Run
from touchstone_pipeline.run.outputs import link_outputs

OPTIMIZER = "global_step4/states.pt"


def tuned(run, finished=True):
    """The files that the mix and tuning leave."""
    record_run(run, restart=True)
    write_manifest(run.path("mix"), "mix", "key", {}, {}, {})
    checkpoint = checkpoint_at(run.path("sft"), 4)
    for name, size in {"model.safetensors": 1000, OPTIMIZER: 6000}.items():
        (checkpoint.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (checkpoint.folder / name).write_bytes(bytes(size))
    checkpoint.mark_complete()
    if finished:
        run.final_model().mkdir()
        (run.final_model() / "model.safetensors").hardlink_to(checkpoint.folder / "model.safetensors")
        write_manifest(run.path("sft"), "sft", "key", {}, {}, {})
    link_outputs(run)
    return checkpoint


def clean(run, *flags):
    return CliRunner().invoke(touchstone, ["clean", str(run.folder), *flags], catch_exceptions=False).output


def test_an_earlier_configs_finished_model_stays_in_sight_and_goes_only_on_request(resolve):
    first = resolve()
    finished = tuned(first)
    second = resolve("mix.max_length=256")
    unfinished = tuned(second, finished=False)
    (kept,) = (second.folder / "earlier-models").iterdir()
    assert kept.resolve() == first.final_model()

    assert "Would free 6.0 kB" in clean(second, "--dry-run")
    assert not finished.damage()
    assert "a finished model" in clean(second)
    assert not (finished.folder / OPTIMIZER).exists()
    assert not finished.damage(weights_only=True)
    assert (kept / "model.safetensors").is_file()
    assert first.finished("mix")

    clean(second, "--earlier")
    assert not any(
        path.exists() or path.is_symlink() for path in (first.path("sft"), first.path("mix"), kept)
    )
    assert second.finished("mix")
    assert not unfinished.damage()


def test_data_that_nothing_was_trained_on_goes_with_what_was_cut_short(resolve):
    first, second = resolve(), resolve("mix.max_length=256")
    write_manifest(first.path("mix"), "mix", "key", {}, {}, {})
    tuned(second, finished=False)
    (leftover := second.path("sft") / ".model.partial").mkdir()
    with exclusive(second.home), pytest.raises(Busy):
        clean(second)
    assert first.path("mix").is_dir()
    clean(second)
    assert not first.path("mix").exists()
    assert not leftover.exists()


def test_a_copy_that_followed_the_links_gets_them_back_and_loses_nothing(resolve, tmp_path):
    run = resolve()
    tuned(run)
    (shutil.copytree(run.folder, tmp_path / "copy") / "model" / "notes.txt").write_text("Mine.")
    copy = Run.open(tmp_path / "copy")
    link_outputs(copy)
    assert (copy.folder / "model").resolve() == copy.final_model()
    assert (copy.folder / "sft").resolve() == copy.path("sft")
    clean(copy)
    assert [file.read_text() for file in copy.folder.glob("copies/model-*/notes.txt")] == ["Mine."]


def test_a_copy_keeps_a_finished_model_in_sight_whenever_its_config_changes(resolve, tmp_path):
    first, second = resolve(), resolve("mix.max_length=256")
    tuned(first)
    tuned(second)
    shutil.copytree(first.folder, tmp_path / "copy")
    shutil.rmtree(first.folder)
    (tmp_path / "copy").rename(first.folder)
    for run in (first, second):
        record_run(run, restart=True)
        link_outputs(run)
    kept = {path.resolve() for path in (first.folder / "earlier-models").iterdir()}
    assert kept == {first.final_model(), second.final_model()}


def test_the_copy_of_an_earlier_base_model_stays_and_every_byte_is_shown(resolve):
    run = resolve()
    record_run(run)
    copy = run.folder / "stages" / "model-0123456789ab" / "checkpoint" / "model.safetensors"
    replies = run.folder / "distil-replies" / "replies.jsonl"
    for file, size in ((copy, 3_000_000), (replies, 2_000_000)):
        file.parent.mkdir(parents=True)
        file.write_bytes(bytes(size))
    shown = clean(run)
    assert "3.0 MB" in shown and "2.0 MB" in shown
    assert copy.is_file() and replies.is_file()
