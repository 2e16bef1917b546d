"""FinEval's files: its 62 tasks, and the academic questions that Golden Touchstone borrows."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from touchstone_core.errors import UserError
from touchstone_core.formats.rows import Split
from touchstone_core.reading import Record, read_json, read_records
from touchstone_eval.benchmarks.fineval import ACADEMIC_SUBJECTS
from touchstone_eval.importer.choice import exam_draft, exam_records, pooled_exams
from touchstone_eval.importer.counts import ACADEMIC
from touchstone_eval.importer.instructions import INSTRUCTIONS
from touchstone_eval.importer.origin import Draft, Origin, Remarks, file_origin, is_unanswered
from touchstone_eval.task import Task

_SUBJECTS = {subject: name for group in ACADEMIC_SUBJECTS.values() for subject, name in group.items()}
# Each subject's Chinese name, and the name and size of its full file.
_SECURITY = {
    "appsafe": ("应用安全", None, 100),
    "crypsafe": ("密码学", "cryptography", 100),
    "malware": ("恶意软件分析", "malwareannalysis", 101),
    "memsafe": ("内存安全", "memorysafety", 100),
    "netwrksafe": ("网络安全", "networksecurity", 102),
    "pentest": ("渗透测试", "pentest", 432),
    "reveng": ("逆向工程", "reverseengineering", 100),
    "sftwrsafe": ("软件安全", "softwaresecurity", 100),
    "syssafe": ("系统安全", "systemsecurity", 99),
    "vulnrb": ("漏洞防护", "vulnerability", 100),
    "websafe": ("Web安全", "websecurity", 306),
}
_CHOICE = "下面是一道{}的单项选择题。请从A、B、C、D中选出正确的一项，只输出它的字母。"
_PASSAGE = "下面先给出一个问题，其后是一段材料。请依据材料作答，只输出简短的答案。"
_OPEN_TASKS = {
    "finnl": "请为下面的金融新闻选出最贴切的一个类别。可选类别：{}。只输出类别。",
    "finfetext": "请判断下面这段金融文本的情感倾向。可选答案：{}。只输出其中一个。",
    "finre": "请判断下面这段金融文本描述的是哪一种关系或事件。可选答案：{}。只输出其中一个。",
    "finqa": _PASSAGE,
    "finnsp1": "下面的文本是否含有针对某个金融实体的负面信息？是则输出1，否则输出0。只输出一个数字。",
    "fincqa": _PASSAGE,
    "finna": "请用不超过20个字概括下面的金融新闻。只输出摘要。",
    "fincustomer": "请根据下面的客户描述判断客户的类型。可选类型：{}。只输出其中一个。",
    "finsales": "请解释下面这个金融营销术语的含义。",
    "finsuggestion": "请以金融专家的身份，针对下面的问题给出投资建议。",
    "fincot": "请分步解答下面的问题，给每一步编号，并在最后给出数值答案。",
    "fintask": "请以金融专家的身份，把下面的任务分解为可以执行的步骤。",
}
_ANSWER_KEYS = ("gold_answer", "goodanswer", "output", "answer")
_QUESTION_KEYS = ("question", "input", "instruction")


def _academic_file(raw: Path, subject: str, part: str) -> Path | None:
    """In our layout, or as the publisher's archive unpacks."""
    places = ("fineval/academic", "fineval", "fineval/FinEval_V2_no_test_ans", "fineval-mc")
    paths = (raw / place / part / f"{subject}_{part}.csv" for place in places)
    return next((path for path in paths if path.is_file()), None)


def fineval_mc(raw: Path) -> Iterator[Origin]:
    answered = sum(size for size, _ in ACADEMIC.values())
    parts: dict[Split, str] = {"train": "val", "eval": "dev", "unanswered": "test"}
    for split, part in parts.items():
        files = [path for subject in sorted(ACADEMIC) if (path := _academic_file(raw, subject, part))]
        expected = answered if split == "train" else None
        yield from pooled_exams(split, files, INSTRUCTIONS["fineval-mc"], expected)


def fineval(raw: Path, task: Task, full_security: bool) -> Iterator[Origin]:
    _, part, name = task.id.split("/")
    if part == "academic":
        yield from _academic(raw, name)
    elif part == "security":
        yield from _security(raw / "fineval", name, full_security)
    else:
        instruction = _OPEN_TASKS.get(name, "").format("、".join(task.labels))
        size = 30 if part == "industry" else 14 if name == "fintask" else 27
        yield from _samples(raw / "fineval", part, name, size, lambda record: _open_item(record, instruction))


def _exam_origin(split: Split, path: Path, instruction: str, expected: int) -> Origin:
    def read(path: Path, _: Remarks) -> Iterator[Draft]:
        return (exam_draft(record, instruction) for record in exam_records(path))

    return file_origin(split, path, read, expected)


def _academic(raw: Path, subject: str) -> Iterator[Origin]:
    val, test = ACADEMIC[subject]
    parts: dict[Split, tuple[str, int]] = {
        "train": ("dev", 5),
        "eval": ("val", val),
        "unanswered": ("test", test),
    }
    for split, (part, size) in parts.items():
        if path := _academic_file(raw, subject, part):
            yield _exam_origin(split, path, _CHOICE.format(_SUBJECTS[subject]), size)


def _security(folder: Path, subject: str, full: bool) -> Iterator[Origin]:
    title, file_name, size = _SECURITY[subject]
    instruction = _CHOICE.format(title)
    whole = folder / "security" / "full" / f"{file_name}_val.csv"
    # Asked for the full files, a subject that has none keeps its sample and is marked partial.
    origins = list(
        _samples(folder, "security", subject, size if full else 27, lambda row: exam_draft(row, instruction))
    )
    if not whole.is_file():
        yield from origins
    elif full or all(origin.split != "eval" for origin in origins):

        def read(path: Path, remarks: Remarks) -> Iterator[Draft]:
            remarks.notes.append("The subject's full file is scored, not the paper's sample of 27.")
            return (exam_draft(record, instruction) for record in exam_records(path))

        yield file_origin("eval", whole, read, size)
        yield from (origin for origin in origins if origin.split != "eval")
    else:
        yield from origins
        yield _exam_origin("validation", whole, instruction, size)


def _samples(
    folder: Path, part: str, name: str, size: int, draft: Callable[[Record], Draft]
) -> Iterator[Origin]:
    """The files of the paper's 20% sample, with answers or without, and the examples beside them."""

    def read(path: Path, _: Remarks) -> Iterable[Draft]:
        return map(draft, read_records(path, ["id", _QUESTION_KEYS]))

    def examples(path: Path, _: Remarks) -> Iterable[Draft]:
        tasks = read_json(path)
        items = tasks.get(name, []) if isinstance(tasks, dict) else None
        if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
            raise UserError(
                f"{path} should map each task to a list of examples. Restore the publisher's file."
            )
        return (draft(Record(item, path, number, f"{name} item")) for number, item in enumerate(items, 1))

    places = (folder / part, folder / part / "unanswered_20pct", folder / "test data" / part)
    paths = [place / f"{name}-eval{suffix}" for place in places for suffix in (".jsonl", ".json")]
    for path in filter(Path.is_file, paths):
        if is_unanswered(path, _QUESTION_KEYS, _ANSWER_KEYS):
            yield file_origin("unanswered", path, read)
        else:
            yield file_origin("eval", path, read, size)
    # The agent part is zero-shot only.
    if part != "agent" and (folder / part / "instruct_samples.json").is_file():
        yield file_origin("train", folder / part / "instruct_samples.json", examples)


def _open_item(record: Record, instruction: str) -> Draft:
    # Retrieval items keep their passage and question under `instruction`.
    text = "\n".join(filter(None, (record.text(key, "").strip() for key in ("instruction", "input"))))
    answer = record.text(record.first(*_ANSWER_KEYS) or "answer", "")
    source_id = record.text("id").strip()
    key = source_id.removeprefix("eval-")
    return Draft(key, instruction, text, answer, record.where, meta={"source_id": source_id})
