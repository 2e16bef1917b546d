# The paper's recipe on public text. The sources and their shares are our choice: docs/public-corpus.md gives
# their sizes and what is unconfirmed. Run `touchstone plan touchstone-gpt-7b-public --read-sources` first.
extends: touchstone-gpt-7b
corpus:
  paths: []
  max_unreadable_share: 0.02   # published sets have few bad rows, so more means a wrong field
  sources:
    beancounter:
      dataset: bradfordlevy/BeanCounter
      revision: null           # we could confirm no commit; the data card names the one that was read
      files: ["train/bc-??[05]-of-512.jsonl.gz"]  # every fifth, as they are in date order
      licence: Unconfirmed (filings from SEC EDGAR); read the dataset's card
    sec-10k:
      dataset: PleIAs/SEC
      revision: b09d02e
      files: ["*.parquet"]
      licence: CC0-1.0
    industry2-en:
      dataset: BAAI/IndustryCorpus2_finance_economics
      revision: 0b8a03a36c7db0264f66cecc32f1e3a3caf6aada
      files: ["english/high/*.parquet", "english/middle/*.parquet"]
      licence: Apache-2.0
    industry2-zh:
      dataset: BAAI/IndustryCorpus2_finance_economics
      revision: 0b8a03a36c7db0264f66cecc32f1e3a3caf6aada
      files: ["chinese/high/*.parquet", "chinese/middle/*.parquet"]
      licence: Apache-2.0
    industry-zh:
      dataset: BAAI/IndustryCorpus_finance
      revision: 764779f
      files: ["zh/*.jsonl.gz"]
      licence: Apache-2.0
    fincorpus:
      dataset: Duxiaoman-DI/FinCorpus
      revision: dae52562603787e65ee00cc95561bab4fa818d9b
      # Never fin_exam: it holds questions of the exams that the benchmarks come from.
      files: [data/announcement_data.jsonl.gz, data/fin_articles_data.jsonl.gz, data/fin_news_data_final.jsonl.gz]
      licence: Apache-2.0
    general-edu-en:
      dataset: HuggingFaceFW/fineweb-edu
      revision: 87f09149ef4734204d70ed1d046ddc9ca3f2b8f9
      files: ["sample/10BT/*.parquet"]
      licence: ODC-By
    general-edu-zh:
      dataset: opencsg/Fineweb-Edu-Chinese-V2.1
      revision: a5b574efa48beb3a8f6887ef0b093becf004328b
      files: ["4_5/000???.parquet"]
      licence: Apache-2.0, with OpenCSG's terms (ask before commercial use)
    general-web-zh:
      dataset: HuggingFaceFW/fineweb-2
      revision: af9c13333eb981300149d5ca60a8e9d659b276b9
      files: ["data/cmn_Hani/train/000_0000[0-3].parquet"]
      licence: ODC-By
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
