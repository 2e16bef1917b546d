"""How a model is run, what it is asked, and who judges it."""

from collections.abc import Collection
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self
from urllib.parse import parse_qs, urlsplit

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from touchstone_core.errors import UserError, did_you_mean
from touchstone_core.progress import warn
from touchstone_core.secrets import holds_secret, is_secret_name
from touchstone_core.settings import InputPath, Operational, Settings
from touchstone_eval.backends.record import Backend
from touchstone_eval.backends.registry import BACKENDS
from touchstone_eval.prompts.templates import PLAIN, TEMPLATE_NAMES
from touchstone_eval.solvers import SOLVERS
from touchstone_eval.solvers.likelihood import LIKELIHOOD
from touchstone_eval.task import Task, split_names

# The config reference lists a Literal's values. The validators below look in the tables themselves.
if TYPE_CHECKING:
    BackendName = str
    SolverName = str
else:
    BackendName, SolverName = Literal[*BACKENDS], Literal[*SOLVERS]


def _one_of(names: Collection[str], name: object, info: ValidationInfo) -> str:
    if not isinstance(name, str) or name not in names:
        raise ValueError(f"no {info.field_name} is named '{name}'. {did_you_mean(str(name), list(names))}")
    return name


def _a_day(day: object) -> str:
    try:
        return date.fromisoformat(str(day)).isoformat()
    except ValueError:
        raise ValueError(f"'{day}' is not a date such as 2025-06-01.") from None


Day = Annotated[str, BeforeValidator(_a_day)]


class ApiSettings(Settings):
    url: str | None = None
    """The address before `/chat/completions`, such as `https://api.openai.com/v1`."""
    tokenizer: str | None = None
    """The served model's folder or hub name. Prompts then go to `/completions` as our own token ids."""
    extra_body: dict[str, Any] = {}
    """Added to each request. A null removes a key of ours, as in `temperature: null`."""
    key_variable: Annotated[str, Operational] = Field("OPENAI_API_KEY", pattern=r"^[A-Za-z_]\w*$")
    """The environment variable that holds the key."""
    concurrency: Annotated[int, Operational] = Field(8, ge=1, le=1024)
    """Requests in flight at once."""
    attempts: Annotated[int, Operational] = Field(6, ge=1)
    """Tries for each request, not counting those that meet a rate limit."""
    timeout_seconds: Annotated[float, Operational] = Field(300, gt=0)
    """How long one request may take."""

    @field_validator("extra_body")
    @classmethod
    def _holds_no_key(cls, body: dict[str, Any]) -> dict[str, Any]:
        if holds_secret(str(body)) or any(map(is_secret_name, body)):
            raise ValueError("it is stored with the results and seems to hold a key: use the environment.")
        return body

    @field_validator("url")
    @classmethod
    def _plain_address(cls, url: str | None) -> str | None:
        if url is None:
            return None
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError("give an address that starts with http:// or https://.")
        if parts.username or parts.password or parse_qs(parts.query, True).keys() - {"api-version"}:
            raise ValueError("the address is stored with the results: put the key in the environment.")
        address = url.partition("?")[0].rstrip("/").removesuffix("/chat/completions")
        return f"{address}?{parts.query}" if parts.query else address


class VllmSettings(Settings):
    python: Annotated[str | None, Operational] = None
    """The interpreter of the environment that has vLLM. By default, this one."""
    memory_share: Annotated[float, Operational] = Field(0.9, gt=0, le=1)
    """The share of each GPU's memory that vLLM may take."""


class ModelSettings(Settings):
    backend: BackendName = "transformers"
    """What runs the model."""
    template: str | None = None
    """A chat template by name; `plain` suits base models. By default, the tokenizer's own."""
    template_date: Day | None = None
    """What a chat template is told that today is. By default 2024-07-26, so that prompts never change."""
    thinking: Literal["auto", "on", "off"] = "auto"
    """Turn the model's thinking `on` or `off`. `auto` leaves it to the template or server."""
    thinking_tokens: int = Field(8192, ge=1)
    """The most tokens of reasoning."""
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    """`auto` is float32 on a CPU and the checkpoint's own type on a GPU."""
    context_tokens: int | None = Field(None, ge=2)
    """The most tokens in a prompt and its reply together. By default, what the model supports."""
    max_new_tokens: int | None = Field(None, ge=1)
    """The longest answer. By default the task's limit, plus 512 for chain of thought or a program."""
    remote_code: bool = False
    """Run the Python code that comes with a model."""
    batch_tokens: Annotated[int | None, Operational] = Field(None, ge=1)
    """Tokens in a batch of the transformers backend. By default, sized from the free memory."""
    gpus: Annotated[int | None, Operational] = Field(None, ge=0)
    """The number of GPUs to use. By default, all."""
    api: ApiSettings = Field(default_factory=ApiSettings)
    """For `backend: api`."""
    vllm: VllmSettings = Field(default_factory=VllmSettings)
    """For `backend: vllm`."""

    @field_validator("template")
    @classmethod
    def _known_template(cls, name: str | None, info: ValidationInfo) -> str | None:
        return None if name is None else _one_of(TEMPLATE_NAMES, name, info)

    @field_validator("backend", mode="plain")
    @classmethod
    def _known_backend(cls, name: object, info: ValidationInfo) -> str:
        return _one_of(BACKENDS, name, info)

    @field_validator("thinking", mode="before")
    @classmethod
    def _as_people_type_it(cls, value: object) -> str:
        word = str(value).lower()
        return {"true": "on", "false": "off", "automatic": "auto"}.get(word, word)

    @property
    def runs_on(self) -> Backend:
        return BACKENDS[self.backend]

    @model_validator(mode="after")
    def _consistent_backend(self) -> Self:
        if self.api.url and self.runs_on.local:
            raise ValueError("api.url is set, so set backend to 'api' too.")
        self.runs_on.check_settings(self)
        if self.context_tokens and (self.max_new_tokens or 0) >= self.context_tokens:
            raise ValueError("max_new_tokens leaves no room for a prompt: set it below context_tokens.")
        return self

    def check_installation(self) -> None:
        self.runs_on.check_installation(self)


class JudgeSettings(ModelSettings):
    model: str
    """The judge: a folder, a hub name, or the model's name at the API."""
    attempts: int = Field(3, ge=1)
    """Times that the judge is asked before its verdict is counted as unreadable."""
    error_analysis: bool = False
    """Also sort the replies that missed full marks into FinEval's three kinds of error."""

    @property
    def folders(self) -> list[Path]:
        """Where its weights are, if the user keeps them. A path does not say which weights are there."""
        folder = Path(self.model).expanduser().absolute()
        return [folder] if self.runs_on.local and folder.is_dir() else []

    def warn_unused(self) -> None:
        warn(
            f"The judge {self.model} will NOT be used: no task here is a judged one with rows to score. "
            "To have a task of your own judged, give it `kind: judged` and a `rubric`, and import it again."
        )


class PerplexitySettings(Settings):
    texts: list[InputPath] = []
    """Held-out files or folders, with rows of `text` and optionally `domain` and `language`."""
    documents: int | None = Field(200, ge=1)
    """The size of the seeded sample of each domain and language; null takes all."""
    window_tokens: int = Field(1024, ge=2)
    """Longer documents are read in windows of this many tokens."""


class GeneralSettings(Settings):
    tasks: list[str] = Field(["general"], min_length=1)
    """Those of the general tasks to score."""
    rows: int = Field(1000, ge=1)
    """The size of each task's fixed sample."""
    shots: int = Field(5, ge=0)
    """Answered examples before each question."""
    max_new_tokens: int | None = Field(None, ge=1)
    """The longest solution to GSM8K, by default the task's limit. `eval.max_new_tokens` does not apply."""
    required: Annotated[bool, Operational] = True
    """Refuse to start without these tasks' data. If false, warn and go on without them."""

    @field_validator("tasks", mode="before")
    @classmethod
    def _general_tasks(cls, tasks: Any) -> Any:
        from touchstone_eval.benchmarks import BENCHMARKS

        if not isinstance(tasks, str | list | tuple):
            return tasks
        known = [name for b in BENCHMARKS.values() if b.shows_forgetting for name in (b.name, *b.ids)]
        for name in split_names(tasks):
            if name not in known:
                raise ValueError(f"'{name}' is not a general task. {did_you_mean(name, known)}")
        return split_names(tasks)

    def resolved(self, data: Path | None) -> list[Task]:
        from touchstone_eval.benchmarks import resolve_tasks

        tasks = resolve_tasks(self.tasks, data)
        if self.required and (own := next((task.id for task in tasks if task.is_own), None)):
            raise UserError(f"general.tasks names your own task '{own}'. Rename it, or set general to null.")
        return [task for task in tasks if not task.is_own]

    def size(self, settings: "EvalSettings") -> int:
        return min(self.rows, settings.limit or self.rows)

    def asking(self, settings: "EvalSettings") -> "EvalSettings":
        """One way for every model, tuned or not: a change of prompt would pass for a change of ability."""
        # A limit that suits a label would cut every worked solution, and hide a loss.
        settings = settings.model_copy(update={"max_new_tokens": self.max_new_tokens})
        if not settings.runs_on.local:
            return settings
        running = ModelSettings.model_fields.keys() - {"template", "template_date", "thinking"}
        kept = {key: getattr(settings, key) for key in running}
        return EvalSettings(**kept, template=PLAIN, shots=self.shots, method=LIKELIHOOD.name)


class EvalSettings(ModelSettings):
    tasks: list[str] = ["touchstone"]
    """Task ids and suites."""
    limit: int | None = Field(None, ge=1)
    """Ask a seeded sample of this many rows of each task."""
    seed: int = 0
    """Decides which rows are asked, the shots, and the draws of sampled replies."""
    shots: int = Field(0, ge=0)
    """Answered examples from the train split, put before each question."""
    chain_of_thought: bool = False
    """Ask for step-by-step reasoning before the answer."""
    method: SolverName = "generate"
    """`generate` writes a reply, `likelihood` picks the likeliest label, and `program` writes Python."""
    system_prompt: str | None = None
    """A system message before each question. By default, the template's own if it has one."""
    temperature: float = Field(0, ge=0, le=2)
    """0 is greedy decoding."""
    top_p: float = Field(1, gt=0, le=1)
    """The threshold of nucleus sampling."""
    samples: int = Field(1, ge=1, le=1024)
    """Seeded replies to each row. More than one needs a temperature."""
    cut_reasoning_share: Annotated[float, Operational] = Field(0.5, ge=0, le=1)
    """Stop when more than this share of the replies is cut while thinking. 1 never stops."""
    judge: JudgeSettings | None = None
    """The model that scores judged tasks. Without one they are answered and not scored."""
    perplexity: PerplexitySettings | None = None
    """Also measure perplexity on held-out text."""
    general: GeneralSettings | None = None
    """Also score a fixed sample of general tasks, to show [forgetting](forgetting.md)."""

    @field_validator("tasks", mode="before")
    @classmethod
    def _split_at_commas(cls, tasks: Any) -> Any:
        return split_names(tasks) if isinstance(tasks, str | list | tuple) else tasks

    @field_validator("method", mode="plain")
    @classmethod
    def _known_method(cls, name: object, info: ValidationInfo) -> str:
        return _one_of(SOLVERS, name, info)

    @model_validator(mode="after")
    def _consistent_method(self) -> Self:
        chooses = SOLVERS[self.method].by_likelihood
        written = {
            "chain_of_thought": self.chain_of_thought,
            "thinking": self.thinking == "on",
            "temperature": self.temperature,
        }
        if chooses and (key := next(filter(written.get, written), None)):
            raise ValueError(f"{key} needs written replies: use method 'generate'.")
        if not self.temperature and (self.samples > 1 or self.top_p < 1):
            key = "samples" if self.samples > 1 else "top_p"
            raise ValueError(f"{key} has no effect on greedy decoding: set temperature too, such as 0.7.")
        if (self.temperature and "temperature" in self.api.extra_body) or (
            self.samples > 1 and "seed" in self.api.extra_body
        ):
            raise ValueError("api.extra_body would override the sampling: remove its temperature and seed.")
        if not self.runs_on.local and (chooses or self.perplexity):
            raise ValueError(
                "likelihoods and perplexity need the transformers or vllm backend: "
                "APIs do not give the probabilities of a prompt's tokens."
            )
        return self

    def check(self, data: Path | None = None) -> None:
        """Refuse what is sure to fail later, without loading a model. `data` may hold users' own tasks."""
        from touchstone_eval.benchmarks import resolve_tasks

        self.check_installation()
        if self.judge:
            self.judge.check_installation()
        if self.general:
            self.general.resolved(data)
        if self.tasks or not (self.perplexity or self.general):
            resolve_tasks(self.tasks, data)
