from hypothesis import given, settings
from hypothesis import strategies as st

from touchstone_core.formats.rows import Row
from touchstone_eval.benchmarks.record import Grouping
from touchstone_eval.importer.splits import draw_validation

TEXTS_AND_GROUPS = st.lists(
    st.tuples(st.integers(0, 60), st.booleans(), st.none() | st.integers(0, 40)), max_size=40
)


def rows(split, values):
    return [
        Row(id=f"{split}-{n}", instruction="", input=f"TEXT  {text}" if loud else f"text {text}", output="a",
            group=None if group is None else str(group))
        for n, (text, loud, group) in enumerate(values)
    ]  # fmt: skip


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(TEXTS_AND_GROUPS, TEXTS_AND_GROUPS)
def test_drawn_rows_share_nothing_and_no_row_is_lost(train_values, scored_values):
    train, scored = rows("train", train_values), rows("eval", scored_values[:5])
    kept, drawn = draw_validation(Grouping(), train, scored)
    assert sorted(row.id for row in kept + drawn) == sorted(row.id for row in train)
    assert len(drawn) <= len(kept)
    for row in drawn:
        assert all(row.input.split()[1] != other.input.split()[1] for other in kept + scored)
        assert row.group is None or all(row.group != other.group for other in kept + scored)


def test_a_tenth_is_drawn_from_all_over_the_file():
    _, drawn = draw_validation(Grouping(), rows("train", [(n, False, None) for n in range(500)]), [])
    assert len(drawn) == 50
    assert {int(row.input.split()[1]) // 100 for row in drawn} == {0, 1, 2, 3, 4}
