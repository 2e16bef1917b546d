# Does training in one language help or harm the other?
base: qwen2-0.5b
seeds: [0, 1, 2]
set:
  hooks.checkpoints: final
arms:
  both: {}
  english:
    blend.language_shares: {en: 1, zh: 0}
    mix.languages: [en]
  chinese:
    blend.language_shares: {en: 0, zh: 1}
    mix.languages: [zh]
