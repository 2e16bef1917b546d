"""Why rows were dropped, as a sentence. The mix card stores each reason in fewer words."""

from collections.abc import Mapping

from touchstone_data_prep.mix.lengths import NO_TOOLS, TOO_LONG

LEAKED = "in an evaluation split"
# Any other reason follows "as".
_PHRASES = {
    LEAKED: "for overlapping the evaluation data",
    "duplicate": "for repeating another row",
    "shares its text with a held-out row": "for sharing text with a validation row",
    "over the weight or cap": "to meet a weight or cap",
    TOO_LONG: "for exceeding max_length",
    "holds a control token": "for containing a control token",
    NO_TOOLS: NO_TOOLS,
    "other language": "for being in another language",
    "taught by distil instead": "in favour of a distilled answer",
}


def dropped_sentence(dropped: Mapping[str, int]) -> str:
    parts = [
        f"{rows:,} {'row' if rows == 1 else 'rows'} {_PHRASES.get(reason, f'as {reason}')}"
        for reason, rows in dropped.items()
    ]
    listed = " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))
    return f"The mix dropped {listed}."
