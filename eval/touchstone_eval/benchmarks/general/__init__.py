"""General ability, which training on finance may cost: MMLU, CMMLU and GSM8K."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from touchstone_core.formats.rows import Row, Split
from touchstone_core.reading import read_records
from touchstone_eval.benchmarks.general import exams
from touchstone_eval.benchmarks.record import Asking, Benchmark, Dataset, deferred
from touchstone_eval.benchmarks.weights import equally
from touchstone_eval.fetch.sources import DatasetSource, read_pins
from touchstone_eval.importer.origin import Draft, Origin, Remarks, file_origins
from touchstone_eval.task import Task

_PINS = read_pins(Path(__file__).with_name("pins.tsv"))
_QUESTION = "Question: {}\nAnswer:"


MMLU = Dataset(
    task=exams.task("mmlu", "MMLU", "en"),
    source=DatasetSource(
        "mmlu", "MMLU, Hendrycks et al. 2021, as LlamaFactory copied it", "MIT", _PINS["mmlu"]
    ),
    find=exams.by_subject(
        exams.without_header, lambda name: exams.ENGLISH_INSTRUCTION.format(name.replace("_", " "))
    ),
    sizes={"train": 285, "eval": 14042},
    official_scorer=deferred("general.scorer:mmlu"),
    gold_text=exams.option_text(_QUESTION, " "),
    asking=exams.ENGLISH_ASKING,
)

# Each file's name, and the subject as the authors' prompt names it.
_CMMLU_SUBJECTS = dict(
    pair.split("=")
    for pair in """
    agronomy=农学 anatomy=解剖学 ancient_chinese=古汉语 arts=艺术学 astronomy=天文学
    business_ethics=商业伦理 chinese_civil_service_exam=中国公务员考试
    chinese_driving_rule=中国驾驶规则 chinese_food_culture=中国饮食文化
    chinese_foreign_policy=中国外交政策 chinese_history=中国历史 chinese_literature=中国文学
    chinese_teacher_qualification=中国教师资格 clinical_knowledge=临床知识
    college_actuarial_science=大学精算学 college_education=大学教育学
    college_engineering_hydrology=大学工程水文学 college_law=大学法律 college_mathematics=大学数学
    college_medical_statistics=大学医学统计 college_medicine=大学医学 computer_science=计算机科学
    computer_security=计算机安全 conceptual_physics=概念物理学
    construction_project_management=建设工程管理 economics=经济学 education=教育学
    electrical_engineering=电气工程 elementary_chinese=小学语文 elementary_commonsense=小学常识
    elementary_information_and_technology=小学信息技术 elementary_mathematics=初等数学
    ethnology=民族学 food_science=食品科学 genetics=遗传学 global_facts=全球事实
    high_school_biology=高中生物 high_school_chemistry=高中化学 high_school_geography=高中地理
    high_school_mathematics=高中数学 high_school_physics=高中物理学 high_school_politics=高中政治
    human_sexuality=人类性行为 international_law=国际法学 journalism=新闻学 jurisprudence=法理学
    legal_and_moral_basis=法律与道德基础 logical=逻辑学 machine_learning=机器学习 management=管理学
    marketing=市场营销 marxist_theory=马克思主义理论 modern_chinese=现代汉语 nutrition=营养学
    philosophy=哲学 professional_accounting=专业会计 professional_law=专业法学
    professional_medicine=专业医学 professional_psychology=专业心理学 public_relations=公共关系
    security_study=安全研究 sociology=社会学 sports_science=体育学
    traditional_chinese_medicine=中医中药 virology=病毒学 world_history=世界历史
    world_religions=世界宗教
    """.split()
)
CMMLU = Dataset(
    task=exams.task("cmmlu", "CMMLU", "zh"),
    source=DatasetSource(
        "cmmlu", "CMMLU, Li et al. 2023", "CC BY-NC-SA 4.0 (non-commercial)", _PINS["cmmlu"]
    ),
    find=exams.by_subject(
        exams.with_header, lambda name: exams.CHINESE_INSTRUCTION.format(_CMMLU_SUBJECTS.get(name, name))
    ),
    sizes={"train": 335, "eval": 11582},
    official_scorer=exams.CHINESE_SCORER,
    gold_text=exams.option_text("问题：{}\n答案：", ""),
    asking=exams.CHINESE_ASKING,
)


def _gsm8k(_: Dataset, raw: Path) -> Iterator[Origin]:
    def read(path: Path, _: Remarks) -> Iterator[Draft]:
        for number, record in enumerate(read_records(path, ["question", "answer"])):
            # A shot shows the whole solution, without the calculator's notes.
            solution = re.sub(r"<<.*?>>", "", record.text("answer"))
            answer = solution if path.stem == "train" else solution.rpartition("####")[2].replace(",", "")
            yield Draft(number, record.text("question"), answer, record.where, meta={"solution": solution})

    names: dict[Split, str] = {"train": "train.jsonl", "eval": "test.jsonl"}
    for folder in (raw / "gsm8k", raw / "gsm8k/grade_school_math/data"):
        yield from file_origins(folder, names, read)


def _worked_solution(row: Row) -> tuple[str, str] | None:
    """Without its last line, whose mark shows only whether a model knows the dataset's layout."""
    steps = row.meta.get("solution", "").rpartition("####")[0].strip()
    return (_QUESTION.format(row.input), f" {steps}") if steps else None


GSM8K = Dataset(
    task=Task(
        id="gsm8k",
        title="GSM8K",
        language="en",
        type="arithmetic",
        kind="number",
        tolerance=0,
        max_new_tokens=512,
    ),
    source=DatasetSource("gsm8k", "GSM8K, Cobbe et al. 2021", "MIT", _PINS["gsm8k"]),
    find=_gsm8k,
    instruction='Solve the problem step by step. End with a line that holds "####" and the number alone.',
    sizes={"train": 7473, "eval": 1319},
    gold=lambda split, answer: answer if split == "train" else None,
    official_scorer=deferred("general.scorer:gsm8k"),
    gold_text=_worked_solution,
    asking=Asking(shots_in_order=True, reasons=True),
)

BENCHMARK = Benchmark(
    name="general",
    title="General ability",
    datasets=[replace(dataset, paper_sizes=dataset.sizes) for dataset in (MMLU, CMMLU, GSM8K)],
    counts_in_overall=False,
    shows_forgetting=True,
    weigh=equally,
)
