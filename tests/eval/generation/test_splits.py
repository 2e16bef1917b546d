from touchstone_core.formats.rows import Row
from touchstone_eval.runner.evaluation import evaluate_splits
from touchstone_eval.settings import EvalSettings


def test_rows_that_one_task_reports_do_not_pick_checkpoints_for_another(fpb, write_task, server, data, out):
    rows = [Row(id="val-1", instruction="选择", input="问题 A", output="A")]
    write_task("fineval-mc", eval=[rows[0].model_copy(update={"id": "dev-1"})], validation=rows)
    write_task("fineval/academic/accounting", eval=rows)

    def validated(tasks):
        settings = EvalSettings(tasks=tasks, backend="api", api={"url": server.url})
        outs = {"validation": out / str(len(tasks))}
        return set(evaluate_splits("model", settings, data=data, outs=outs)["validation"].tasks)

    assert validated(["fpb", "fineval-mc"]) == {"fpb", "fineval-mc"}
    assert validated(["fpb", "fineval-mc", "fineval/academic/accounting"]) == {"fpb"}
