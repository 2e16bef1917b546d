"""How files mark an answer as one not to learn. Keys and words are given as `folded` writes them."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any

from touchstone_core.reading.record import folded


def _names(text: str) -> frozenset[str]:
    return frozenset(map(folded, text.split()))


# A false value under one of these keys marks the answer as bad.
_GOOD_KEYS = _names(
    """loss weight loss_weight sample_weight loss_scale loss_mask step_loss_mask calculate_loss compute_loss
    train training trainable train_on_turn learn kto_tag kto_label desirable is_desirable is_correct
    correctness good is_good accepted is_accepted approved is_chosen preferred is_preferred thumbs_up liked
    has_loss do_train should_train use_for_training passed review_result"""
)
# A true value under one of these keys marks it as bad.
_BAD_KEYS = _names(
    """mask masked no_loss ignore ignore_loss skip exclude bad is_bad rejected is_rejected undesirable
    incorrect is_incorrect wrong is_wrong thumbs_down disliked deleted"""
)
# In a row these may also hold a class or a measure, such as 0 for negative sentiment.
_AMBIGUOUS_KEYS = _names(
    """label labels human_label correct chosen preference score rating reward feedback vote thumbs verdict
    quality"""
)
MARK_KEYS = _GOOD_KEYS | _BAD_KEYS | _AMBIGUOUS_KEYS

_VERDICTS = dict.fromkeys(
    _names("true good desirable accepted chosen correct thumbs_up like upvote pass 好 正确"), True
) | dict.fromkeys(
    _names("false bad undesirable rejected incorrect wrong thumbs_down dislike downvote fail 差 错误"),
    False,
)
# Elsewhere these are a stock's move or a sentiment.
_VOTE_KEYS, _DOWNVOTES = _names("feedback vote thumbs"), _names("down negative")
_PLAIN_WORDS = {"yes": True, "y": True, "是": True, "no": False, "n": False, "否": False}
# A class is named in a few characters, and a judged answer is longer.
_LONGEST_CLASS_NAME = 12


def is_marked_bad(values: Mapping[str, Any]) -> bool:
    """For a turn or a part of one, where a key such as `label` is always a mark and never a class."""
    return any(_says_bad(folded(key), single(value)) for key, value in values.items())


def single(value: Any) -> Any:
    """A list with a mark for each turn or token is one mark if they all agree."""
    return value[0] if isinstance(value, list) and value and value.count(value[0]) == len(value) else value


def may_be_a_mark(key: str, value: Any) -> bool:
    """Under a name that we do not know, so the user must be told that it is passed over."""
    return isinstance(value, bool) and folded(key) not in MARK_KEYS


def _says_bad(key: str, value: Any) -> bool:
    if key in _VOTE_KEYS and folded(str(value)) in _DOWNVOTES:
        return True
    return key in MARK_KEYS and _polarity(value) is (key in _BAD_KEYS)


def _number(value: Any) -> float | None:
    try:
        number = float(value) if isinstance(value, str | int | float | Decimal) else None
    except (ValueError, OverflowError):
        return None
    return None if isinstance(value, bool) or number != number else number


def _polarity(value: Any) -> bool | None:
    if isinstance(value, bool):
        return value
    if (number := _number(value)) is not None:
        return number > 0
    word = folded(value).rstrip(".。") if isinstance(value, str) and len(value) < 20 else ""
    return _VERDICTS.get(word, _PLAIN_WORDS.get(word))


class RowMarks:
    """The marks of one file's rows. What a column such as `label` means shows only once all are read."""

    def __init__(self) -> None:
        # By column and then by value: the rows, and up to two of their answers.
        self._rows: dict[str, dict[Any, list[str]]] = defaultdict(lambda: defaultdict(list))
        self._answers: dict[tuple[str, Any], set[str]] = defaultdict(set)

    def add(self, row: str, values: Mapping[str, Any], answer: str) -> None:
        for column, value in values.items():
            # A spreadsheet holds as text what JSON holds as a number or a truth value.
            value = folded(str(value)) if (number := _number(value)) is None else number
            if value not in ("", "nan"):
                self._rows[column][value].append(row)
                if len(answers := self._answers[column, value]) < 2:
                    answers.add(folded(answer[:100]))

    def bad_rows(self) -> Iterator[tuple[str, str]]:
        """The rows that are marked as bad, each with the column that marks it."""
        for column, rows in self._rows.items():
            key, classes = folded(column), self._holds_classes(column)
            for value in rows:
                if _says_bad(key, value) and not (classes and self._is_a_class(column, value)):
                    yield from ((row, column) for row in rows[value])

    def _holds_classes(self, column: str) -> bool:
        if folded(column) not in _AMBIGUOUS_KEYS:
            return False
        rows = self._rows[column]
        sides = Counter(map(_polarity, rows))
        numbers = {value for value in rows if isinstance(value, float)}
        return bool(sides[None] or len(numbers) > 2 or numbers - {-1, 0, 1}) or self._restates_answers(column)

    def _is_a_class(self, column: str, value: Any) -> bool:
        """A word such as "rejected" is a verdict even among other values, unless it is the answer itself."""
        return (value not in _VERDICTS and value not in _DOWNVOTES) or self._restates_answers(column)

    def _restates_answers(self, column: str) -> bool:
        """Whether each value only repeats the answer, as when every row with 0 answers "negative"."""
        rows = self._rows[column]
        for value in rows:
            answer, *others = self._answers[column, value]
            if isinstance(value, float):
                agrees = len(answer) <= _LONGEST_CLASS_NAME and len(rows[value]) > 1
            else:
                agrees = answer == value or _polarity(answer) is _polarity(value) is not None
            if others or not agrees:
                return False
        return len(rows) > 1
