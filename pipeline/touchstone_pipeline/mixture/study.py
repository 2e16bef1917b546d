"""A mixture study from its design to its result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from touchstone_core.errors import UserError
from touchstone_core.progress import warn
from touchstone_pipeline.executors.slurm import cluster_world_sizes
from touchstone_pipeline.mixture.design import Array, Space, kin_of
from touchstone_pipeline.mixture.law import SPARE_RUNS, parameter_count
from touchstone_pipeline.mixture.measure import Blends, corpus_parts, held_out_losses, misrepeated_share
from touchstone_pipeline.mixture.proxies import Proxies
from touchstone_pipeline.mixture.result import RESULT_FILE, MixtureResult, Proxy, conclude, starting_loss
from touchstone_pipeline.run.folder import Run
from touchstone_pipeline.run.plan import stage_gpu
from touchstone_pipeline.run.start import local_world_sizes
from touchstone_pipeline.stages.base_model import base_shape
from touchstone_pipeline.stages.pretrain import STAGE as PRETRAIN
from touchstone_pipeline.stages.record import Hardware

PLOT_FILE = "mixture.png"
_RUNS_A_PARAMETER = 3
_MOST_RUNS = 1000


@dataclass(frozen=True)
class MixtureStudy:
    proxies: Proxies
    space: Space
    runs: int | None = None

    @cached_property
    def points(self) -> Array:
        cells = self.space.possible_cells
        parameters = parameter_count(len(cells), kin_of(cells))
        runs = self.runs or _RUNS_A_PARAMETER * parameters
        if runs < parameters + SPARE_RUNS:
            raise UserError(f"--runs {runs} is too few: this fit needs {parameters + SPARE_RUNS} or more.")
        if runs > _MOST_RUNS:
            raise UserError(
                f"{runs:,} proxies are more than {_MOST_RUNS:,}. Lower --runs, or group with --source."
            )
        return self.space.points(runs)

    @property
    def arms(self) -> dict[str, dict[str, Any]]:
        return {f"proxy-{at}": self.space.settings(point) for at, point in enumerate(self.points, start=1)}

    def plan(self, *, on_slurm: bool) -> dict[str, Any]:
        """Needs neither the corpus nor any weights."""
        target, shape, count = self.proxies.target, self.proxies.shape, len(self.points)
        recipe = self.proxies.recipe(*next(iter(self.arms.items())), target.seed)
        sizes = cluster_world_sizes if on_slurm else local_world_sizes
        hardware = Hardware(sizes(recipe)[PRETRAIN.name], stage_gpu(recipe, PRETRAIN.name, []))
        cost = PRETRAIN.cost(recipe, shape, hardware)
        whole = PRETRAIN.cost(target, base_shape(target.model.base), hardware)
        return {
            "proxies": [{"name": name, "blend": blend} for name, blend in self.arms.items()],
            "each": {
                "parameters": shape.parameters,
                "steps": cost.steps,
                "tokens": cost.tokens,
                "gpus": hardware.gpus,
            },
            "gpu_hours": round(count * cost.gpu_hours, 1),
            "target_gpu_hours": None if whole.steps is None else round(whole.gpu_hours, 1),
            "disk_gb": round(count * cost.disk / 2**30, 1),
            "assumption": cost.assumption,
        }

    def blends(self, run: Run) -> Blends:
        blends = Blends(self.space, self.proxies.blend, corpus_parts(run))
        blends.check(self.points)
        return blends

    def forget_result(self) -> None:
        """An earlier design's recommendation must not pass for this one's."""
        for name in (RESULT_FILE, PLOT_FILE):
            (self.proxies.folder / name).unlink(missing_ok=True)

    def fit(self, runs: Sequence[Run], failures: Mapping[str, str], limit: float) -> MixtureResult:
        from touchstone_pipeline.mixture.plot import write_plot

        blends = self.blends(runs[0])
        finished = [run for run in runs if run.finished(PRETRAIN.name)]
        proxies = [
            Proxy(name=name, blend=blend, losses=held_out_losses(run, blends.parts))
            if run.finished(PRETRAIN.name)
            else Proxy(name=name, blend=blend, failure=failures.get(run.recipe.name, "It has not finished."))
            for (name, blend), run in zip(self.arms.items(), runs, strict=True)
        ]
        start = None
        if finished:
            before = held_out_losses(finished[0], blends.parts, "first")["general"]
            start = starting_loss(before, self.proxies.shape.vocab_size)
            if (share := max(map(misrepeated_share, finished))) > 0.05:
                warn(
                    f"Up to {share:.0%} of a proxy's tokens come from sources that it is too short to repeat "
                    "as often as the target would. Raise --tokens."
                )
        result = conclude(blends, self.points, proxies, limit, start)
        result.save(self.proxies.folder / RESULT_FILE)
        if result.explained:
            write_plot(result, blends, self.proxies.folder / PLOT_FILE)
        return result
