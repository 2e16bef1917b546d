"""Reads a reply as a set of short answers."""

import re
from collections.abc import Mapping, Sequence

from touchstone_eval.extract import wording
from touchstone_eval.extract.cleaning import before_run_on, plain

_CUE = re.compile(
    rf"{wording.ANSWER_CUE}|\b(?:labels?|categor(?:y|ies)|topics?|relation(?:ship)?|entity|subject|output)"
    rf"(?:{wording.IS}|\"? ?:)|\bit is\b(?<![a-z] it is)"
    r"|应(?:该|当)?(?:是|为)|(?:更正|修正|改)为|(?:归类?|划分)为"
    r"|(?:主体(?:公司)?|实体|(?:公司|主体|实体)名称|关系(?:类型)?|类别|分类|标签|主题|结果|结论|输出)"
    r"(?:分别|应该?)?(?:是|为|包括|如下|\"? ?:)"
)
_RESTATED = re.compile(r"(?:[^,。\n]{0,30},)?([^,。?\n]{2,80}?)(?:分别)?[是为:]")
_BULLET = re.compile(
    r"(?:^|(?<=[;,]))[ ]?(?:[-•+] |\(\d{1,2}\) ?|\d{1,2}(?:[.)] |\.(?=[^\d\s])|[)、] ?(?=[^\d\s])))", re.M
)
_THOUSANDS = re.compile(r"(?<![\d.])\d{1,3}(?:,\d{3})+(?!\d)")
_SEPARATOR = re.compile(r"[,;、。|\n]|(?<=[”\"」》】\]])\s*(?=[“\"「《【\[])")
_NUMBERED = re.compile(r"\(\d{1,2}\)")
_QUOTES = re.compile(r"""["“”‘「」『』《》【】\[\]{}]|(?<!\S)#|(?<![a-z])'|'(?![a-z])""")
# These separate answers, and also occur inside names: 东信和平, Craft Brew Alliance.
JOINER = r"以及|[和与及/&]|\band\b| "
_LABEL_IN_SENTENCE = re.compile(r"(?:.{0,40}?(?<![不非])(?:是|为|属于|存在))?(.+?)(?:的?关系|类别|类)?")


def answer_part(reply: str, question: str = "") -> str:
    """The lower-cased reply after its last answer cue. Whatever follows the answer is extra content."""
    text = wording.lowered(plain(reply))
    given = before_run_on(text) or text
    if cues := list(wording.ANSWER.finditer(given)) or list(_CUE.finditer(given)):
        given = given[cues[-1].end() :].lstrip(" :\n")
    restated = _RESTATED.match(given) if question else None
    if restated and re.search(
        rf"{re.escape(restated[1])}[是为有]?(?:什么|哪|谁|多少|[?？])", question.lower()
    ):
        return given[restated.end() :].lstrip(" :\n")
    return given


class SetReader:
    def __init__(self, labels: Mapping[str, Sequence[str]]) -> None:
        """Without labels, any text is an answer."""
        self._label_of = {
            wording.lowered(plain(name)): label for label, names in labels.items() for name in (label, *names)
        }
        self._label_count = len(labels)

    def read(self, reply: str, question: str = "") -> list[str]:
        """The answers in order of appearance. There are none in a refusal or a list of every label."""
        answers = self.split(answer_part(reply, question))
        if not self._label_of:
            return [] if any(wording.REFUSAL.search(answer) for answer in answers) else answers
        known = len(set(answers) & set(self._label_of.values()))
        return [] if known == 0 or known > max(6, 0.75 * self._label_count) else answers

    def split(self, lower: str) -> list[str]:
        if lower.startswith("(1)"):
            lower = _NUMBERED.sub("\n", lower)
        text = _THOUSANDS.sub(lambda number: number[0].replace(",", ""), _BULLET.sub("", lower))
        pieces = [_trimmed(piece) for piece in _SEPARATOR.split(text)]
        if self._label_of:
            pieces = [label for piece in pieces for label in self._labels_in(piece)]
        return list(dict.fromkeys(filter(None, pieces)))

    def _labels_in(self, piece: str) -> list[str]:
        if piece in self._label_of:
            return [self._label_of[piece]]
        sentence = _LABEL_IN_SENTENCE.fullmatch(piece) if len(piece) < wording.REACH else None
        if sentence:
            words = [word for word in re.split(JOINER, sentence[1]) if word]
            if all(word in self._label_of for word in words):
                return [self._label_of[word] for word in words]
        return [self._label_of.get(word, word) for word in re.split(JOINER, piece)]


def _trimmed(piece: str) -> str:
    piece = _QUOTES.sub("", piece).strip(" .!:")
    return piece[1:-1].strip() if re.fullmatch(r"\([^()]*\)", piece) else piece
