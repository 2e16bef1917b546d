# An example with model-written rows. Replace it with a task of your own.
id: tickets
title: Support tickets
language: en
kind: label                  # or number, option, set, text and others
labels:                      # each with other words that count as it
  fraud: [scam]
  fees: [charges]
  other: []
instruction: Route this ticket. Answer with fraud, fees or other.
files:
  eval: tickets-eval.csv     # the rows that are scored
  train: tickets-train.csv   # rows for tuning and for shots
columns:
  input: Ticket
  output: Queue
