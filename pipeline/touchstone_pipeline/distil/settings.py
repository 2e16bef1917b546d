"""The `distil` section of a config."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from touchstone_core.settings import Operational, Settings
from touchstone_eval.settings import EvalSettings, ModelSettings
from touchstone_eval.solvers.program import PROGRAM
from touchstone_eval.task import Task, split_names


class AskedModel(ModelSettings):
    model: str | None = Field(None, min_length=1)
    """A folder, a hub name, or the name at the API. The student is `model.base` by default."""
    cut_reasoning_share: Annotated[float, Operational] = Field(0.5, ge=0, le=1)
    """Stop when more than this share of the replies is cut while thinking."""

    @property
    def folders(self) -> list[Path]:
        """Where its weights are, if the user keeps them. A path does not say which weights are there."""
        folder = Path(self.model or "").expanduser().absolute()
        return [folder] if self.model and self.runs_on.local and folder.is_dir() else []


class DistilSettings(Settings):
    tasks: list[str] = Field(min_length=1)
    """Tasks and suites whose train rows are answered."""
    method: Literal["chain_of_thought", "program", "thinking"] = "chain_of_thought"
    """What is taught. Under `program`, tasks without numbers get chain of thought."""
    teacher: AskedModel | None = None
    """The model that answers. Without one, gold programs are taught."""
    gold_programs: bool = False
    """Ask the teacher only for rows without a right gold program."""
    student: AskedModel | None = None
    """Keep only the rows that this model gets wrong. `{}` is the base model."""
    limit: int | None = Field(None, ge=1)
    """Take at most this many rows of each task."""
    samples: int = Field(4, ge=1, le=1024)
    """The teacher's replies to each row."""
    temperature: float = Field(0.7, ge=0, le=2)
    """The teacher's temperature."""
    top_p: float = Field(1, gt=0, le=1)
    """The teacher's `top_p`."""
    replies_per_row: int = Field(1, ge=1)
    """The most right replies that are taught for one row."""
    drop_guesses: bool = True
    """Drop bare or hedged answers, programs that state their result, and labels that most samples miss."""

    @field_validator("tasks", mode="before")
    @classmethod
    def _split_at_commas(cls, tasks: Any) -> Any:
        return split_names(tasks) if isinstance(tasks, str | list | tuple) else tasks

    @model_validator(mode="after")
    def _has_answers(self) -> Self:
        if self.uses_gold and self.method != "program":
            raise ValueError("only programs come without a teacher. Set teacher.model, or method: program.")
        if self.student and not (self.student.model or self.student.runs_on.local):
            raise ValueError("student.model must give the student's name at the API.")
        if self.teacher:
            if not self.teacher.model:
                raise ValueError("teacher.model must name the teacher.")
            if self.method == "thinking" and self.teacher.thinking == "off":
                raise ValueError("method is 'thinking', so teacher.thinking cannot be off.")
            self.asking(None, self.teacher, sampled=True)
        return self

    @property
    def uses_gold(self) -> bool:
        return self.gold_programs or not self.teacher

    @property
    def models(self) -> list[AskedModel]:
        return [model for model in (self.student, self.teacher) if model]

    def wants_program(self, task: Task) -> bool:
        return self.method == "program" and PROGRAM.applies_to(task)

    def asking(
        self, task: Task | None, model: AskedModel | None = None, *, sampled: bool = False
    ) -> EvalSettings:
        """The evaluation that asks a task this way. One seed lets a study's runs share replies."""
        values = model.model_dump(exclude={"model"}) if model else {}
        if sampled:
            values |= self.model_dump(include={"samples", "temperature", "top_p"})
        if task and self.wants_program(task):
            values["method"] = PROGRAM.name
        else:
            values["chain_of_thought"] = self.method != "thinking"
        return EvalSettings.checked(values, "distil")
