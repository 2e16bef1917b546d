# One GPU and 1B tokens of public text, from some of the files of touchstone-gpt-7b-public.
extends: qwen2-0.5b
corpus:
  paths: []
  max_unreadable_share: 0.02
  sources:
    sec-10k:
      dataset: PleIAs/SEC
      revision: b09d02e
      files: [2020.parquet]
      licence: CC0-1.0
    industry2-en:
      dataset: BAAI/IndustryCorpus2_finance_economics
      revision: 0b8a03a36c7db0264f66cecc32f1e3a3caf6aada
      files: ["english/high/rank_0097[89].parquet"]
      licence: Apache-2.0
    industry2-zh:
      dataset: BAAI/IndustryCorpus2_finance_economics
      revision: 0b8a03a36c7db0264f66cecc32f1e3a3caf6aada
      files: ["chinese/high/rank_0005[01].parquet"]
      licence: Apache-2.0
    general-edu-en:
      dataset: HuggingFaceFW/fineweb-edu
      revision: 87f09149ef4734204d70ed1d046ddc9ca3f2b8f9
      files: [sample/10BT/000_00000.parquet]
      licence: ODC-By
    general-edu-zh:
      dataset: opencsg/Fineweb-Edu-Chinese-V2.1
      revision: a5b574efa48beb3a8f6887ef0b093becf004328b
      files: ["4_5/0000??.parquet"]
      licence: Apache-2.0, with OpenCSG's terms (ask before commercial use)
blend:
  language_shares: {en: 0.6, zh: 0.4}
  max_repeats: 2
mix:
  general:                     # paper: Alpaca-GPT4 (Peng et al., 2023), here from copies on the hub
    - name: alpaca-gpt4-en
      dataset: vicgalle/alpaca-gpt4
      revision: f7e3ded725cb81e8e564e32feb12860f376f2b51
      files: ["data/train-*.parquet"]
      ignore_columns: [text]   # the other three columns in one
      licence: CC-BY-NC-4.0; models trained on it are for research only
    - name: alpaca-gpt4-zh
      dataset: shibing624/alpaca-zh
      revision: f39db019a94f8dbea48ab30d2bdc090703284559
      files: [alpaca_gpt4_data_zh.json]
      licence: CC-BY-NC-4.0, as the original; models trained on it are for research only
