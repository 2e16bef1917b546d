"""The proxy runs: their recipes, and running them as a study that shares the target's corpus."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from touchstone_core.errors import StageFailed, UserError
from touchstone_core.formats.summaries import STUDY_SUMMARY_FILE, Arm, StudySummary
from touchstone_core.models import ModelShape, locate_model
from touchstone_core.overrides import with_value
from touchstone_core.progress import say, warn
from touchstone_core.store.atomic import atomic_folder
from touchstone_core.store.fingerprint import fingerprint
from touchstone_core.store.locking import exclusive
from touchstone_core.store.manifest import MANIFEST_FILE
from touchstone_data_prep.corpus.blend import BlendSettings
from touchstone_pipeline.checkpoint_eval.model_copies import TOKENIZER_FILES, link_or_copy, model_files
from touchstone_pipeline.checkpoint_eval.saved_model import saved_model
from touchstone_pipeline.config.recipe import Recipe
from touchstone_pipeline.executors.local import run_stages
from touchstone_pipeline.mixture.random_model import build_random_model, random_shape
from touchstone_pipeline.run.folder import Run, stages_folder, trial_folder
from touchstone_pipeline.run.start import started
from touchstone_pipeline.run.upgrades import Versions
from touchstone_pipeline.stages.base_model import TINY, base_shape
from touchstone_pipeline.stages.blend import STAGE as BLEND
from touchstone_pipeline.stages.corpus import STAGE as CORPUS
from touchstone_pipeline.stages.pretrain import STAGE as PRETRAIN
from touchstone_pipeline.stages.record import BASE_MODEL, BENCHMARK_DATA
from touchstone_pipeline.stages.registry import STAGE_TYPES

# What all proxies have in common, and what each has for itself. Nothing is exported or evaluated.
COMMON_STAGES = (BASE_MODEL, BENCHMARK_DATA, CORPUS.name)
OWN_STAGES = (BLEND.name, PRETRAIN.name)
_OWN_SECTIONS = ("pretrain", "cluster", "local", "wandb")
_FROM_SCRATCH_RATE = 1e-3
# Outside the embeddings, which a large vocabulary would make most of a small model.
_FEW_PARAMETERS = 15_000_000
_FEW_STEPS = 200


@dataclass(frozen=True)
class Proxies:
    target: Recipe
    # The target's run folder, and the study's.
    target_folder: Path
    folder: Path
    # A model's name or folder, or a random model's parameters.
    model: str | int
    tokens: int
    # Dotted config keys that only the proxies have.
    changes: Sequence[tuple[str, Any]] = ()

    def __post_init__(self) -> None:
        if PRETRAIN.name not in self.target.training_stages:
            raise UserError("This config has no blend to choose: its `pretrain` is null.")
        if self.blend.proxy_tokens:
            raise UserError("blend.proxy_tokens makes this config a proxy. Give the target's config.")
        if self.tokens > (self.blend.token_budget or self.tokens):
            raise UserError(f"--tokens is more than the target's {self.blend.token_budget:,} tokens.")
        if isinstance(self.model, int) and self.target.model.base == TINY:
            raise UserError(f"The target is a random model already. Use --proxy {TINY}.")
        for key, _ in self.changes:
            if key.partition(".")[0] not in _OWN_SECTIONS or key in ("pretrain", "pretrain.steps"):
                raise UserError(
                    f"--proxy-set {key}: proxies may differ from the target in keys of "
                    f"{', '.join(_OWN_SECTIONS)}, and --tokens gives their length."
                )

    @cached_property
    def blend(self) -> BlendSettings:
        """The target's, with the tokens that it will really draw."""
        blend, pretrain = BLEND.settings(self.target), PRETRAIN.settings(self.target)
        drawn = pretrain.steps * pretrain.tokens_per_step if pretrain.steps else blend.token_budget
        return blend.model_copy(update={"token_budget": drawn})

    @cached_property
    def shape(self) -> ModelShape:
        if isinstance(self.model, str):
            return base_shape(self.model)
        return random_shape(base_shape(self.target.model.base), self.model)

    def warn_if_small(self) -> None:
        """Such proxies can pass the fit's check, and still rank blends unlike the target."""
        own, target = (
            each.parameters - each.embedding_parameters
            for each in (self.shape, base_shape(self.target.model.base))
        )
        if own < _FEW_PARAMETERS < target:
            warn(
                f"A proxy needs about {_FEW_PARAMETERS:,} parameters beside its embeddings, and has {own:,}."
            )
        steps = self.tokens // PRETRAIN.settings(self.recipe("proxy", {}, 0)).tokens_per_step
        if steps < _FEW_STEPS:
            warn(
                f"A proxy takes only {steps} steps, and needs about {_FEW_STEPS}. Raise --tokens, or lower "
                "the batch with --proxy-set pretrain.global_batch_size=N."
            )

    @cached_property
    def _base(self) -> str:
        if isinstance(self.model, str):
            return self.model
        digest = fingerprint([self.target.model.base, self.shape.model_dump()])
        return str(self.folder.absolute() / f"random-{digest[:12]}")

    def recipe(self, arm: str, settings: Mapping[str, Any], seed: int) -> Recipe:
        optional = [name for name, stage in STAGE_TYPES.items() if stage.optional and stage is not PRETRAIN]
        changes = {
            **dict.fromkeys(optional),
            "name": f"{self.target.name}-{arm}",
            "seed": seed,
            "model.base": self._base,
            "hooks": {"checkpoints": "none"},
            "blend": self.blend.model_dump() | dict(settings),
            "pretrain.steps": None,
            "pretrain.tensor_parallel": 1,
            "pretrain.pipeline_parallel": 1,
            "pretrain.recompute_layers": 0,
            "pretrain.save_every": self.tokens,
            "pretrain.keep_last": 1,
            **({"pretrain.learning_rate": _FROM_SCRATCH_RATE} if isinstance(self.model, int) else {}),
        }
        values = self.target.model_dump(mode="json")
        for key, value in (*changes.items(), *self.changes):
            values = with_value(values, key, value)
        step = PRETRAIN.settings(Recipe.checked(values, "--proxy-set")).tokens_per_step
        if self.tokens < step:
            raise UserError(
                f"--tokens is less than one step of {step:,}. Raise it, or lower the batch with "
                "--proxy-set pretrain.global_batch_size=N."
            )
        return Recipe.checked(with_value(values, "blend.proxy_tokens", self.tokens // step * step), arm)

    @contextmanager
    def started(
        self, arms: Mapping[str, Mapping[str, Any]], versions: Versions, *, on_slurm: bool, restart: bool
    ) -> Iterator[list[Run]]:
        """Each arm has a seed of its own, so that the fit's residuals hold the luck of training."""
        seeds = {arm: (self.target.seed + number) % 2**31 for number, arm in enumerate(arms)}
        recipes = {
            trial_folder(self.folder, arm, seed): self.recipe(arm, arms[arm], seed)
            for arm, seed in seeds.items()
        }
        self._prepare_model()
        with started(recipes, self.folder, on_slurm=on_slurm, restart=restart, versions=versions) as runs:
            recorded = [
                Arm(
                    name=arm,
                    changes={f"blend.{key}": value for key, value in arms[arm].items()},
                    results={seed: None},
                )
                for arm, seed in seeds.items()
            ]
            summary = StudySummary(name=self.folder.name, baseline=recorded[0].name, arms=recorded)
            summary.save(self.folder / STUDY_SUMMARY_FILE)
            # The target's run begins here, as it gets stages.
            versions.keep_in(self.target_folder)
            self._share_corpus(runs[0])
            yield runs
            self._share_corpus(runs[0])

    def _prepare_model(self) -> None:
        if self._base == self.target.model.base:
            return
        if isinstance(self.model, int):
            with exclusive(self.folder):
                if not Path(self._base).is_dir():
                    target = saved_model(locate_model(self.target.model.base, weights=False))
                    build_random_model(target, self.shape, Path(self._base))
        if _tokenizer(self._base) != _tokenizer(self.target.model.base):
            warn(
                f"{self._base} has other tokenizer files or another architecture than the target, so the "
                "target will build a corpus of its own, whose token counts may differ."
            )

    def _share_corpus(self, run: Run) -> None:
        """Whichever of the study and the target has a finished stage gives it to the other."""
        for stage in (BENCHMARK_DATA, CORPUS.name):
            ours, theirs = run.path(stage), stages_folder(self.target_folder) / run.stages[stage].id
            for source, copy in ((ours, theirs), (theirs, ours)):
                if (source / MANIFEST_FILE).is_file() and not copy.exists():
                    _link_folder(source, copy)


def is_proxy(recipe: Recipe) -> bool:
    return recipe.hooks.checkpoints == "none" and bool(BLEND.settings(recipe).proxy_tokens)


def _tokenizer(model: str) -> Any:
    if model == TINY:
        return TINY
    files = model_files(saved_model(locate_model(model, weights=False)).tokenizer_folder, TOKENIZER_FILES)
    return base_shape(model).model_type, {file.name: file.read_bytes() for file in files}


def _link_folder(source: Path, copy: Path) -> None:
    """Hard links take no space, and outlive the folder that they were made from."""

    def link(file: str, target: str) -> None:
        link_or_copy(Path(file), Path(target))

    with atomic_folder(copy) as scratch:
        skip = shutil.ignore_patterns(".*lock")
        shutil.copytree(source, scratch, copy_function=link, ignore=skip, dirs_exist_ok=True)


def train_proxies(runs: Sequence[Run]) -> dict[str, str]:
    """One after another, on the finished corpus. Returns why each that failed did, by its run's name."""
    failures = {}
    for number, run in enumerate(runs, start=1):
        if run.finished(PRETRAIN.name):
            continue
        say(f"Proxy {number} of {len(runs)}")
        try:
            run_stages(run, OWN_STAGES)
        except (StageFailed, UserError) as error:
            warn(f"Proxy {number} failed. {error}")
            failures[run.recipe.name] = str(error)
    return failures
