"""How a model is run, what it is asked, and who judges it."""

import shutil
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

from touchstone_core.errors import UserError, did_you_mean, require_extra
from touchstone_core.progress import warn
from touchstone_core.secrets import holds_secret, is_secret_name
from touchstone_core.settings import InputPath, Operational, Settings
from touchstone_eval.prompts.templates import TEMPLATE_NAMES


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
    """Tries for each request, with growing waits between them."""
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
        if parts.username or parts.password or parts.query:
            raise ValueError("the address is stored with the results: put the key in the environment.")
        return url.rstrip("/").removesuffix("/chat/completions")


class VllmSettings(Settings):
    python: Annotated[str | None, Operational] = None
    """The interpreter of the environment that has vLLM. By default, this one."""
    memory_share: Annotated[float, Operational] = Field(0.9, gt=0, le=1)
    """The share of each GPU's memory that vLLM may take."""


class ModelSettings(Settings):
    backend: Literal["transformers", "vllm", "api"] = "transformers"
    """What runs the model."""
    template: str | None = None
    """A chat template by name; `plain` suits base models. By default, the tokenizer's own."""
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    """`auto` is float32 on a CPU and the checkpoint's own type on a GPU."""
    context_tokens: int | None = Field(None, ge=2)
    """The most tokens in a prompt and its reply together. By default, what the model supports."""
    max_new_tokens: int | None = Field(None, ge=1)
    """The longest reply. By default each task has its own limit, 512 more under chain of thought."""
    remote_code: bool = False
    """Run the Python code that comes with a model."""
    batch_tokens: Annotated[int | None, Operational] = Field(None, ge=1)
    """Tokens that transformers holds at once. Sized from memory by default; halved if that runs out."""
    gpus: Annotated[int | None, Operational] = Field(None, ge=0)
    """GPUs to use, by default all: transformers runs a replica on each, vLLM splits the model over them."""
    api: ApiSettings = Field(default_factory=ApiSettings)
    """For `backend: api`."""
    vllm: VllmSettings = Field(default_factory=VllmSettings)
    """For `backend: vllm`."""

    @field_validator("template")
    @classmethod
    def _known_template(cls, name: str | None) -> str | None:
        if name is not None and name not in TEMPLATE_NAMES:
            raise ValueError(f"no template is named '{name}'. {did_you_mean(name, TEMPLATE_NAMES)}")
        return name

    @model_validator(mode="after")
    def _consistent_backend(self) -> Self:
        if self.backend == "api" and not self.api.url:
            raise ValueError("the api backend needs the server's address in api.url (--api-url).")
        if self.backend != "api" and self.api.url:
            raise ValueError("api.url is set, so set backend to 'api' too.")
        if self.backend == "api" and not self.api.tokenizer and (self.template or self.context_tokens):
            raise ValueError(
                "through an API, template and context_tokens need api.tokenizer (the served model's "
                "folder or hub name). Without them the server applies its own template and limit."
            )
        if self.backend == "vllm" and self.gpus == 0:
            raise ValueError("vLLM needs a GPU. Use the transformers backend on a CPU.")
        if self.context_tokens and (self.max_new_tokens or 0) >= self.context_tokens:
            raise ValueError("max_new_tokens leaves no room for a prompt: set it below context_tokens.")
        return self

    def check_installation(self) -> None:
        if self.backend == "transformers":
            require_extra("models", "The transformers backend", "torch", "transformers")
        elif self.backend == "vllm" or self.api.tokenizer:
            require_extra("data", "Tokenizing prompts", "transformers")
        if self.backend == "vllm" and self.vllm.python and not shutil.which(self.vllm.python):
            raise UserError(f"vllm.python is {self.vllm.python}, which is not a program.")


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
        return [folder] if self.backend != "api" and folder.is_dir() else []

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


class EvalSettings(ModelSettings):
    tasks: list[str] = ["touchstone"]
    """Task ids and suites."""
    limit: int | None = Field(None, ge=1)
    """Ask a seeded sample of this many rows of each task."""
    seed: int = 0
    """Decides the sample and the shots."""
    shots: int = Field(0, ge=0)
    """Answered examples from the train split, put before each question."""
    chain_of_thought: bool = False
    """Ask for step-by-step reasoning before the answer."""
    method: Literal["generate", "likelihood"] = "generate"
    """`likelihood` picks the likeliest label where a task has labels, and generates elsewhere."""
    judge: JudgeSettings | None = None
    """The model that scores judged tasks. Without one they are answered and not scored."""
    perplexity: PerplexitySettings | None = None
    """Also measure perplexity on held-out text."""

    @field_validator("tasks", mode="before")
    @classmethod
    def _split_at_commas(cls, tasks: Any) -> Any:
        listed = [tasks] if isinstance(tasks, str) else tasks
        if not isinstance(listed, list | tuple):
            return tasks
        return [name.strip() for names in listed for name in str(names).split(",") if name.strip()]

    @model_validator(mode="after")
    def _consistent_method(self) -> Self:
        if self.method == "likelihood" and self.chain_of_thought:
            raise ValueError("chain_of_thought needs written replies: use method 'generate'.")
        if self.backend == "api" and (self.method == "likelihood" or self.perplexity):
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
        if self.tasks or not self.perplexity:
            resolve_tasks(self.tasks, data)
