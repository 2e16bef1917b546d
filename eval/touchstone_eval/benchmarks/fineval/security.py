"""The security part: multiple-choice questions on 11 subjects, as a sample and mostly in full too."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from touchstone_eval.benchmarks.fineval.common import CHOICE, dataset, exam_origin, fineval_task
from touchstone_eval.benchmarks.fineval.samples import sample_origins
from touchstone_eval.benchmarks.record import Dataset, Grouping
from touchstone_eval.importer.multiple_choice import exam_draft, exam_records
from touchstone_eval.importer.origin import Draft, Origin, Remarks, file_origin

# Each subject's title, its Chinese name, and the name and size of its full file.
_SUBJECTS = {
    "appsafe": ("Application security", "应用安全", None, 100),
    "crypsafe": ("Cryptography", "密码学", "cryptography", 100),
    "malware": ("Malware analysis", "恶意软件分析", "malwareannalysis", 101),
    "memsafe": ("Memory safety", "内存安全", "memorysafety", 100),
    "netwrksafe": ("Network security", "网络安全", "networksecurity", 102),
    "pentest": ("Penetration testing", "渗透测试", "pentest", 432),
    "reveng": ("Reverse engineering", "逆向工程", "reverseengineering", 100),
    "sftwrsafe": ("Software security", "软件安全", "softwaresecurity", 100),
    "syssafe": ("System security", "系统安全", "systemsecurity", 99),
    "vulnrb": ("Vulnerabilities", "漏洞防护", "vulnerability", 100),
    "websafe": ("Web security", "Web安全", "websecurity", 306),
}


def _find(dataset: Dataset, raw: Path, full: bool = False) -> Iterator[Origin]:
    *_, file_name, size = _SUBJECTS[dataset.task.id.rpartition("/")[2]]
    whole = raw / "fineval" / "security" / "full" / f"{file_name}_val.csv"
    # Asked for the full files, a subject that has none keeps its sample and is marked partial.
    origins = list(sample_origins(dataset, raw, exam_draft, size if full else None))
    if not whole.is_file():
        yield from origins
    elif full or all(origin.split != "eval" for origin in origins):

        def read(path: Path, remarks: Remarks) -> Iterator[Draft]:
            remarks.notes.append("The subject's full file is scored, not the paper's sample of 27.")
            return map(exam_draft, exam_records(path))

        yield file_origin("eval", whole, read, size)
        yield from (origin for origin in origins if origin.split != "eval")
    else:
        yield from origins
        yield exam_origin("validation", whole, size)


DATASETS = [
    dataset(
        fineval_task("security", name, title, "option", "fineval option"),
        _find,
        find_full=partial(_find, full=True),
        instruction=CHOICE.format(chinese),
        sizes={"eval": 27},
        grouping=Grouping.by_pattern(r"(.*?)\nA\. "),
    )
    for name, (title, chinese, _, _) in _SUBJECTS.items()
]
