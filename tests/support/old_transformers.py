"""What a model folder is to the real transformers 4.57, which `.ci/run` installs, and to the locked one."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

from tests.support.environment import REPOSITORY, need

_INSTALLED = REPOSITORY / ".tools" / "transformers-4.57"
_TEXT = "Net profit rose 12.5%,  净利润<|im_end|>\n"


def describe(folder):
    """The tokens, and for a whole model its logits at positions far enough apart for the rope to show."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(folder)
    chat = [{"role": "user", "content": _TEXT}]
    found = {
        "encoded": dict(tokenizer(_TEXT)),
        "special": sorted(tokenizer.all_special_ids),
        "end": tokenizer.eos_token_id,
        "prompt": tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=False),
    }
    if (folder / "config.json").is_file():
        model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
        ids = torch.tensor([found["prompt"]])
        positions = 50 * torch.arange(ids.shape[1])[None]
        logits = model(ids, attention_mask=torch.ones_like(ids), position_ids=positions).logits
        found["logits"] = logits[0, -1, :50].tolist()
        ropes = (b for name, b in model.named_buffers() if re.search(r"(?<!original)[._]inv_freq$", name))
        found["rope"] = torch.cat(list(ropes)).tolist()
        found["stops"] = model.generation_config.eos_token_id
    return found


def assert_same_in_old_transformers(folders):
    """All in one process, as starting it is the cost."""
    import pytest

    need(_INSTALLED.is_dir(), "transformers 4.57 (.ci/run installs it)")
    path = {"PYTHONPATH": os.pathsep.join(map(str, (_INSTALLED, REPOSITORY)))}
    command = [sys.executable, "-m", __name__, *map(str, folders)]
    done = subprocess.run(command, env=os.environ | path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for folder, old in zip(folders, json.loads(done.stdout.splitlines()[-1]), strict=True):
        new = describe(folder)
        assert sorted(old.pop("rope", [])) == pytest.approx(sorted(new.pop("rope", [])), rel=1e-6), folder
        assert old.pop("logits", []) == pytest.approx(new.pop("logits", []), abs=1e-4), folder
        assert old == new, folder


if __name__ == "__main__":
    # transformers imports these where they are installed, which takes seconds and decides nothing here.
    sys.modules.update(dict.fromkeys(("deepspeed", "peft", "sklearn", "torchvision", "torchaudio")))
    import transformers

    assert transformers.__version__.startswith("4.57")
    print(json.dumps([describe(Path(folder)) for folder in sys.argv[1:]]))
