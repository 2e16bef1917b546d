"""Our metrics against scikit-learn, seqeval, rouge-score, sacrebleu and rouge-chinese."""

import random

import pytest

from tests.support.scored_folders import write_replies
from touchstone_eval.scoring import score
from touchstone_eval.statistics import overlap

pytestmark = pytest.mark.slow

WORDS = {
    "edtsum": "Net profit rose fell 12.5% at the bank, in Q4. Shares U.S. (record) year's".split(),
    "finna": "央行 宣布 降息 ， 净利润 同比 增长 12.5% 。 A股 ？ ” \n \n\n 公司".split(" "),
}


def summaries(task, seed, rows=40):
    rng = random.Random(seed)
    joiner = " " if task == "edtsum" else ""
    texts = [joiner.join(rng.choices(WORDS[task], k=rng.randint(3, 25))).strip() for _ in range(2 * rows)]
    return [("", texts[0]), *zip(texts[1:rows], texts[rows + 1 :], strict=True)]


@pytest.mark.parametrize("seed", range(4))
def test_label_metrics_are_scikit_learns_with_unparsed_as_a_class(tmp_path, seed):
    from sklearn.metrics import accuracy_score, confusion_matrix, f1_score, matthews_corrcoef

    rng, labels = random.Random(seed), ["positive", "negative", "neutral"]
    gold = rng.choices(labels[: 2 + seed % 2], k=60)
    said = [label if rng.random() < 0.4 else rng.choice([*labels, "?"]) for label in gold]
    write_replies(tmp_path, "fpb", zip(said, gold, strict=True))
    result = score(tmp_path).tasks["fpb"]
    assert result.strict == pytest.approx(
        {
            "accuracy": accuracy_score(gold, said),
            "weighted_f1": f1_score(gold, said, average="weighted", zero_division=0),
            "mcc": matthews_corrcoef(gold, said),
        }
    )
    assert result.confusion.counts == confusion_matrix(gold, said, labels=[*labels, "?"])[:3].tolist()
    assert result.unparsed_rows == said.count("?") == round(60 * result.unparsed)


def test_the_papers_entity_f1_is_seqevals(tmp_path):
    from seqeval.metrics import f1_score

    rng, rows, gold, said = random.Random(0), [], [], []
    tokens = [f"w{index}" for index in range(8)]
    for _ in range(40):
        gold.append(rng.choices(["O", "O", "B-PER", "I-PER", "B-ORG", "I-ORG", "I-LOC"], k=8))
        types = [rng.choice([None, "PER", "ORG", "LOC"]) for _ in range(4)]
        said.append([tag for type in types for tag in ([f"B-{type}", f"I-{type}"] if type else "OO")])
        reply = "\n".join(f"w{2 * at} w{2 * at + 1}, {type}" for at, type in enumerate(types) if type)
        rows.append((reply, "w0, PER", {"input": " ".join(tokens), "meta": {"tags": gold[-1]}}))
    write_replies(tmp_path, "ner", rows)
    expected = f1_score(gold, said, average="weighted")
    assert score(tmp_path).tasks["ner"].paper["entity_f1"] == pytest.approx(expected) != 0


@pytest.mark.parametrize(("task", "tokenizer"), [("edtsum", "13a"), ("finna", "zh")])
@pytest.mark.parametrize("rows", [2, 40])
def test_strict_summaries_are_rouge_scores_and_sacrebleus(tmp_path, task, tokenizer, rows):
    from rouge_score.rouge_scorer import RougeScorer
    from sacrebleu import corpus_bleu

    pairs = summaries(task, 0, rows)
    write_replies(tmp_path, task, pairs)
    result = score(tmp_path).tasks[task]
    scorer = RougeScorer(list(overlap.ROUGES), tokenizer=overlap if task == "finna" else None)
    scores = [scorer.score(gold, reply) for reply, gold in pairs]
    expected = {name: sum(row[name].fmeasure for row in scores) / rows for name in overlap.ROUGES}
    replies, golds = zip(*pairs, strict=True)
    expected["bleu"] = corpus_bleu(replies, [golds], tokenize=tokenizer).score / 100
    assert result.strict == pytest.approx(expected)
    assert f"tok:{tokenizer}" in result.signatures["strict"]["bleu"]


@pytest.mark.parametrize("task", WORDS)
def test_the_papers_rouge_l_is_rouge_chineses(task):
    pairs = summaries(task, 1)[1:]
    ours = [overlap.paper_rouge(reply, gold)["rougeL"] for reply, gold in pairs]

    import jieba
    from rouge_chinese import Rouge

    theirs = [Rouge().get_scores(*(" ".join(jieba.cut(text)) for text in pair))[0] for pair in pairs]
    assert ours == pytest.approx([scores["rouge-l"]["f"] for scores in theirs], abs=1e-6)


@pytest.mark.parametrize("task", WORDS)
def test_the_papers_bleu_is_nltks(task):
    from nltk.translate.bleu_score import SmoothingFunction, sentence_bleu

    pairs = [*summaries(task, 2), ("a", "a"), ("ab", "ba"), ("abc", "xbcd"), ("x", "y"), ("aaaa", "a")]
    smoothing = SmoothingFunction().method3
    theirs = [sentence_bleu([list(gold)], list(reply), smoothing_function=smoothing) for reply, gold in pairs]
    assert [overlap.paper_bleu(*pair) for pair in pairs] == pytest.approx(theirs, abs=1e-12)


def test_rouge_keeps_chinese():
    assert overlap.strict_rouge("央行宣布降息", "央行宣布降息") == dict.fromkeys(overlap.ROUGES, 1)
    assert overlap.strict_rouge("央行宣布加息", "央行宣布降息")["rougeL"] == pytest.approx(5 / 6)
    assert overlap.strict_rouge("营收增长5%", "利润下滑5%")["rougeL"] == pytest.approx(0.2)


def test_a_small_result_names_its_averaging_splitter_and_version(tmp_path):
    write_replies(tmp_path, "finna", summaries("finna", 0, 3))
    write_replies(tmp_path, "fpb", [("positive", "positive")] * 3)
    results = score(tmp_path)
    summary = results.tasks["finna"].signatures
    assert "Chinese characters" in summary["strict"]["rougeL"] and "jieba" in summary["paper"]["rougeL"]
    assert "corpus" in summary["strict"]["bleu"] and "sentence" in summary["paper"]["bleu"]
    assert "weighted" in results.tasks["fpb"].signatures["strict"]["weighted_f1"]
    assert results.scorer_version >= 1 and "sacrebleu" in results.versions
