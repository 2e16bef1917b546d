import pytest

from tests.support.reports import label_results
from touchstone_core.errors import UserError
from touchstone_eval import rows_frame, score, scores_frame


def test_the_rows_give_the_scores_again(tmp_path):
    folders = [label_results(tmp_path / name, name, right) for name, right in (("a", 30), ("b", 45))]
    scores = scores_frame(folders[0], score(folders[1])).query(
        "protocol == 'strict' and metric == 'accuracy'"
    )
    expected = {("a", "fpb"): 0.5, ("a", "finfe"): 0.5, ("b", "fpb"): 0.75, ("b", "finfe"): 0.75}
    assert scores.set_index(["model", "task"]).value.to_dict() == expected
    assert ((scores.low < scores.value) & (scores.value < scores.high)).all()
    assert rows_frame(*folders).groupby(["model", "task"]).score.mean().to_dict() == expected
    last = rows_frame(folders[0], tasks=["fpb"]).iloc[-1]
    assert (last.prompt, last.gold, last.answer) == ("Net profit rose 59", "neutral", "positive")
    with pytest.raises(UserError, match="no task 'fbp'"):
        rows_frame(*folders, tasks=["fbp"])
