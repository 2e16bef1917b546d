"""What a model of a run was trained on, for those who use it outside that run."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from touchstone_core.errors import UserError
from touchstone_core.formats.corpus import LEAKS_FILE, Leaks
from touchstone_core.formats.lineage import LINEAGE_FILE, Lineage, TrainingData
from touchstone_core.formats.rows import Row, imported_tasks, load_dataset, load_rows
from touchstone_core.progress import listed, warn
from touchstone_core.store.fingerprint import fingerprint
from touchstone_core.store.manifest import read_manifest
from touchstone_pipeline.run.folder import Run, is_study, runs_in, stages_folder
from touchstone_pipeline.run.graph import Stage
from touchstone_pipeline.stages.corpus import STAGE as CORPUS
from touchstone_pipeline.stages.leak_search import STAGE as LEAK_SEARCH
from touchstone_pipeline.stages.record import BASE_MODEL, BENCHMARK_DATA
from touchstone_pipeline.stages.registry import TRAINING_STAGES


def find_stage(model: Path) -> tuple[Run, Path] | None:
    """The run and the stage's folder that hold `model`. The stage may be an earlier config's."""
    model = model.resolve()
    for folder in (model, *model.parents):
        # Other programs write files named like a run's too.
        with suppress(UserError, PermissionError):
            home = folder.parent.parent
            if folder.parent == stages_folder(home) and (is_study(home) or Run.find(home)):
                runs = runs_in(home)
                return next((run for run in runs if folder in map(run.path, run.stages)), runs[0]), folder
            # In a copy that followed the links, their names are folders.
            if run := Run.find(folder.parent):
                if folder.name == "model" and (final := run.final_model()):
                    return run, final.parent
                if folder.name in run.stages:
                    return run, run.path(folder.name)
    return None


def trace(model: Path) -> Lineage | None:
    """None for a model that no run trained."""
    if not (found := find_stage(model)):
        return None
    try:
        return _lineage(*found, model.resolve())
    except UserError as error:
        warn(f"It is not known which evaluation rows {model} was trained on, so none is marked: {error}")
        return None


def inherited(run: Run) -> Lineage | None:
    """That of the run's base model."""
    file = run.path(BASE_MODEL) / LINEAGE_FILE
    return Lineage.load(file) if file.is_file() else None


def leaked_ids(lineage: Lineage, data: Path) -> dict[str, list[str]]:
    """The rows of `data` that the model has seen. Another import may number them differently."""
    seen = {task: set(lineage.leaked[task]) for task in imported_tasks(data) if task in lineage.leaked}
    return {task: [row.id for row in _rows(data, task) if _digest(row) in seen[task]] for task in seen}


def warn_of_unchecked(lineage: Lineage, tasks: Iterable[str], data: Path | None = None) -> None:
    """With `data`, a task also counts as unchecked if its files were others then."""
    now = _tasks(data) if data else lineage.checked
    if unchecked := [id for id in tasks if id not in lineage.checked or lineage.checked[id] != now.get(id)]:
        warn(
            f"The training data of {lineage.model} was never searched for these rows of "
            f"{listed(unchecked)}, so their leaks are not all marked. data.added_tasks searches a run's."
        )


def _lineage(current: Run, folder: Path, model: Path) -> Lineage | None:
    run = _as_it_was(current, folder)
    earlier, name = inherited(run) if BASE_MODEL in run.stages else None, folder.name.rpartition("-")[0]
    if not (trained := [each for each in TRAINING_STAGES if each in run.stages]):
        return earlier
    leaks = [(run.data, seen) for each in trained if (seen := TRAINING_STAGES[each].leaks(run))]
    # The tasks that each part of its training data was compared with.
    checked = [earlier.checked] if earlier else []
    if tuned := any(TRAINING_STAGES[each].chat_tuned for each in trained):
        checked.append(_tasks(run.data))
    if CORPUS.name in run.stages:
        cleaned = BENCHMARK_DATA in run.stages[CORPUS.name].needs
        checked.append(_tasks(run.path(BENCHMARK_DATA)) if cleaned else {})
        for search in _searches(current, run.stages[CORPUS.name]):
            leaks.append((search.data, Leaks.load(search.path(LEAK_SEARCH.name) / LEAKS_FILE).rows))
            checked[-1] |= dict(_tasks(search.data).items() - _tasks(search.path(BENCHMARK_DATA)).items())
    leaked = dict(earlier.leaked) if earlier else {}
    for data, by_task in leaks:
        for task, ids in by_task.items():
            rows = {row.id: row for row in _rows(data, task)}
            leaked[task] = sorted({*leaked.get(task, ()), *(_digest(rows[id]) for id in ids if id in rows)})
    manifests = filter(None, (read_manifest(run.path(each)) for each in run.stages))
    step = next((part for part in model.parts[::-1][:2] if part.startswith("checkpoint-")), "model")
    same_base = run.stages.get(BASE_MODEL) and run.path(BASE_MODEL) == current.path(BASE_MODEL)
    return Lineage(
        model=f"the {name} {step} of the run {current.recipe.name}",
        first_base=earlier.first_base if earlier else current.recipe.model.base if same_base else "",
        leaked=leaked,
        checked={id: files for id, files in checked[0].items() if all(c.get(id) == files for c in checked)},
        data=TrainingData.of(manifests),
        tuned=tuned,
    )


def _as_it_was(run: Run, folder: Path) -> Run:
    """The run with only a stage and those that decided it, from their manifests or today's record."""
    stages: dict[str, Stage] = {}

    def add(name: str, key: str) -> None:
        stage = Stage(name=name, key=key, needs=[], inputs={})
        if manifest := read_manifest(stages_folder(run.home) / stage.id):
            stage.key, stage.inputs = manifest.key, manifest.inputs
        elif name in run.stages and run.stages[name].id == stage.id:
            stage.key, stage.inputs = run.stages[name].key, run.stages[name].inputs
        elif name in TRAINING_STAGES:
            raise UserError(f"{stage.id} is unfinished, and the run's config has changed since.")
        for earlier, earlier_key in stage.inputs.get("stages", {}).items():
            stage.needs.append(earlier)
            if earlier not in stages:
                add(earlier, earlier_key)
        stages[name] = stage

    add(*folder.name.rpartition("-")[::2])
    return Run(run.folder, run.record.model_copy(update={"stages": stages}))


def _searches(run: Run, corpus: Stage) -> list[Run]:
    """Every finished search of a corpus, also those made after the model was."""
    folders = sorted(stages_folder(run.home).glob(f"{LEAK_SEARCH.name}-*"))
    searches = (_as_it_was(run, folder) for folder in folders if read_manifest(folder))
    return [search for search in searches if search.stages[CORPUS.name].id == corpus.id]


def _tasks(data: Path) -> dict[str, str]:
    return {id: fingerprint(sorted(load_dataset(data, id).sources.values())) for id in imported_tasks(data)}


def _rows(data: Path, task: str) -> list[Row]:
    return load_rows(data, task, "eval") + load_rows(data, task, "validation")


def _digest(row: Row) -> str:
    return fingerprint(row.input or row.instruction)
