"""Does the mixture's fit predict blends that it has not seen? Tiny proxies on real text, through Megatron.

    python benchmarks/mixture.py OUT [--corpus FOLDER] [--json]

The target is a made-up run of 20 million tokens, with a vocabulary of 2,048 learned from the corpus. Its
proxies vary the general share and the languages. The unseen blends were fixed before any proxy had run. They
are trained with seeds of their own, and take no part in the fit. The criterion was fixed then too:
both losses of the first, the paper's 80% finance, lie in their 95% intervals. The same command resumes.
"""

import argparse
import json
import os
from pathlib import Path

from touchstone_pipeline.config.files import load_recipe
from touchstone_pipeline.executors.local import run_stages
from touchstone_pipeline.mixture.design import space_of
from touchstone_pipeline.mixture.measure import held_out_losses
from touchstone_pipeline.mixture.proxies import COMMON_STAGES, Proxies, train_proxies
from touchstone_pipeline.mixture.result import fit_laws, predictions
from touchstone_pipeline.mixture.study import MixtureStudy
from touchstone_pipeline.run.upgrades import Versions
from touchstone_pipeline.stages.tiny_model import build_tiny_model

DATA = Path(os.environ.get("TOUCHSTONE_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
RUNS, PARAMETERS, TOKENS, LIMIT = 30, 100_000, 400_000, 0.02
# The general share and the English share.
UNSEEN = [(0.2, 0.5), (0.1, 0.75), (0.45, 0.3), (0.65, 0.6)]


def write_target(corpus, out):
    if not (out / "base" / "config.json").is_file():
        files = sorted(file for pattern in ("*.txt", "*.md", "*.jsonl") for file in corpus.rglob(pattern))
        texts = (file.read_text()[:4000] for file in files)
        build_tiny_model(texts, out / "base", vocab_size=2048)
    config = {
        "seed": 100,
        "model": {"base": str(out / "base")},
        "data": {"raw": "${sample}/benchmark"},
        "corpus": {"paths": [str(corpus)], "decontaminate": False, "validation_share": 0.05, "shards": 1},
        "blend": {"token_budget": 20_000_000},
        "pretrain": {
            "precision": "fp32",
            "sequence_length": 128,
            "global_batch_size": 16,
            "micro_batch_size": 16,
            "validation_sequences": 32,
        },
        "sft": None,
        "eval": {"tasks": ["fpb"]},
    }
    (out / "target.yaml").write_text(json.dumps(config))
    return load_recipe(str(out / "target.yaml"))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--corpus", type=Path, default=DATA / "corpus")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    out = arguments.out.absolute()
    target = write_target(arguments.corpus.absolute(), out)
    rate = [("pretrain.learning_rate", 6e-3)]
    proxies = Proxies(target, out, out / "mixture-general-languages", PARAMETERS, TOKENS, rate)
    space = space_of(target.corpus, proxies.blend, ["general", "languages"], (0.02, 0.8), [])
    study = MixtureStudy(proxies, space, RUNS)
    arms = study.arms
    for number, (general, english) in enumerate(UNSEEN, start=1):
        shares = {"en": english, "zh": round(1 - english, 3)}
        arms[f"unseen-{number}"] = {"general_share": general, "language_shares": shares}
    with proxies.started(arms, Versions.of(out), on_slurm=False, restart=False) as runs:
        run_stages(runs[0], COMMON_STAGES)
        result = study.fit(runs[:RUNS], train_proxies(runs), LIMIT)
    blends = study.blends(runs[0])
    laws = fit_laws(blends, result.proxies)
    rows = []
    for run, blend in zip(runs[RUNS:], list(arms.values())[RUNS:], strict=True):
        measured = held_out_losses(run, blends.parts)
        for domain, each in predictions(laws, blends.mixture(blend)[0]).items():
            inside = each.low <= measured[domain] <= each.high
            rows.append(
                {**blend, "domain": domain, **dict(each), "measured": measured[domain], "inside": inside}
            )
    if arguments.json:
        print(json.dumps({"fit": result.document(), "unseen": rows}, indent=2))
        return
    print(f"Explained in runs left out: {result.explained}. Failed proxies: {result.failed}.")
    for row in rows:
        line = "{general_share} {language_shares}: {domain} {measured:.3f}, predicted {low:.3f} to {high:.3f}"
        print(line.format(**row), "" if row["inside"] else "MISSED")


if __name__ == "__main__":
    main()
