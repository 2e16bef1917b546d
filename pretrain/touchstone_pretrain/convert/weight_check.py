"""Whether a base model's weights are the ones that its config describes."""

from pathlib import Path

from touchstone_core.errors import UserError
from touchstone_core.models import read_model_shape
from touchstone_pretrain.convert.model_files import WeightFiles
from touchstone_pretrain.convert.weight_map import EMBEDDING, HEAD, hugging_face_shapes


def check_weights(folder: Path) -> None:
    shape = read_model_shape(folder)
    weights = WeightFiles(folder)
    expected = hugging_face_shapes(shape)
    found = {name: size for name, size in weights.shapes.items() if not name.endswith("rotary_emb.inv_freq")}
    stored_twice = shape.tie_word_embeddings and found.pop(HEAD, None) is not None and EMBEDDING in found
    if stored_twice and not weights.read(HEAD).equal(weights.read(EMBEDDING)):
        raise UserError(
            f"{folder} has an {HEAD} of its own, but its config.json ties it to the embeddings. "
            "Set tie_word_embeddings to false there."
        )
    for name in sorted(expected.keys() | found.keys()):
        if expected.get(name) != found.get(name):
            raise UserError(
                f"The weights in {folder} do not fit its config.json: {name} is {found.get(name, 'absent')} "
                f"and should be {expected.get(name, 'absent')}. Download or copy the model again."
            )
