"""The exact prompt for one row, made by the code that evaluation uses."""

from pathlib import Path

from pydantic import BaseModel

from touchstone_core.errors import UserError, require_extra
from touchstone_core.formats.rows import Split, load_rows
from touchstone_eval.backends.local.model_files import ModelFiles
from touchstone_eval.benchmarks import get_task
from touchstone_eval.prompts.selection import Asker
from touchstone_eval.prompts.token_ids import Prompt
from touchstone_eval.settings import EvalSettings


class ShownPrompt(BaseModel):
    task: str
    row: str
    template: str
    messages: list[dict[str, str]]
    # None where a server applies its own template to the messages.
    text: str | None
    token_ids: list[int] | None
    shots: int
    cut: bool
    choices: list[str]

    @property
    def summary(self) -> str:
        size = f", {len(self.token_ids):,} tokens" if self.token_ids else ""
        facts = f"{self.task}, row {self.row}: {self.template} template{size}, {self.shots} shots"
        return (
            facts
            + (", middle cut" if self.cut else "")
            + (f", choosing among {self.choices}" if self.choices else "")
        )


def show_prompt(
    model: str, settings: EvalSettings, data: Path, task_id: str, split: Split, row_id: str | None
) -> ShownPrompt:
    task = get_task(task_id, data)
    rows = load_rows(data, task.id, split)
    if not rows:
        raise UserError(f"{task.id} has no {split} rows in {data}. `touchstone data list` shows its splits.")
    row = next((row for row in rows if row_id in (None, row.id)), None)
    if row is None:
        raise UserError(
            f"{task.id} has no {split} row '{row_id}'. Its ids run from {rows[0].id} to {rows[-1].id}."
        )
    question = Asker(task, data, settings).question(row)
    prompt, template, text = Prompt(question), "server", None
    if source := (model if settings.runs_on.local else settings.api.tokenizer):
        require_extra("data", "Tokenizing prompts", "transformers")
        encoder = ModelFiles.locate(source, remote_code=settings.remote_code, weights=False).encoder(settings)
        prompt, template = encoder.fit(question), encoder.chat.name
        text = encoder.render(prompt.question)
    return ShownPrompt(
        task=task.id,
        row=row.id,
        template=template,
        messages=prompt.question.messages,
        text=text,
        token_ids=prompt.ids,
        shots=len(prompt.question.shots),
        cut=prompt.question.cut,
        choices=list(question.choices),
    )
