"use strict";
// Unpacks and filters the rows that row_data.py packed. A row is named by [task number, position].

const opened = new Map();

function openPack(name) {
  if (!opened.has(name)) {
    const text = atob(document.getElementById(`pack-${name}`).textContent);
    const bytes = new Uint8Array(text.length);
    for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
    const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
    opened.set(name, new Response(stream).json());
  }
  return opened.get(name);
}

// Resolves to a function from a position to the row there.
async function openTask(index, model, task) {
  const [questions, replies] = await Promise.all([openPack(`prompts-${task}`), openPack(`replies-${model}-${task}`)]);
  return (position) => {
    const question = replies.question[position];
    const goldText = questions.gold[question];
    // `true` stands for the text that the value was read from.
    const read = (value, source) => (value === true ? source : value);
    const samples = replies.samples[position].map(([reply, answer, score, reasoning, turns]) => (
      { reply, answer: read(answer, reply.trim()), score, reasoning, turns }
    ));
    const { reply } = samples[0];
    return {
      task,
      position,
      id: replies.id[position],
      partners: replies.partners[position],
      sameReplyAs: replies.sameReplyAs[position],
      prompt: questions.prompt[question],
      samples,
      programs: replies.programs[position],
      reply,
      rule: replies.rule[position],
      goldText,
      gold: read(replies.gold[position], goldText.trim()),
      answer: read(replies.answer[position], reply.trim()),
      paperAnswer: read(replies.paperAnswer[position], reply),
      score: replies.score[position],
      paperScore: replies.paperScore[position],
      reason: replies.reason[position],
      errorKind: replies.errorKind[position],
      flags: index.models[model].flags[task][position],
    };
  };
}

function flagBit(index, name) {
  return 1 << index.flags.indexOf(name);
}

// What "Show" offers for a model, as [value, title, test of a row's flags].
function showChoices(index, model) {
  const any = (...names) => {
    const mask = names.reduce((bits, name) => bits | flagBit(index, name), 0);
    return (flags) => (flags & mask) !== 0;
  };
  const notRight = any("wrong", "unjudged");
  const flips = index.models[model].against.flatMap((other, number) => {
    const fixed = 1 << (index.flags.length + 2 * number);
    return [
      [`fixed:${other}`, `Right, where ${other} was wrong`, (flags) => (flags & fixed) !== 0],
      [`broken:${other}`, `Wrong, where ${other} was right`, (flags) => (flags & (fixed << 1)) !== 0],
    ];
  });
  return [
    ["", "All rows", () => true],
    ["wrong", "Wrong or imperfect", any("wrong")],
    ["right", "Right", (flags) => !notRight(flags)],
    ["unparsed", "Unparsed", any("unparsed")],
    ["inferred", "Answer inferred, not stated", any("inferred")],
    ["cut", "Prompt or reply cut", any("promptCut", "replyCut")],
    ["reply-cut", "Reply cut", any("replyCut")],
    ["prompt-cut", "Prompt cut", any("promptCut")],
    ["program-failed", "Program failed", any("programFailed")],
    ["filtered", "Filtered by the provider", any("filtered")],
    ["differ", "Strict and paper differ", any("differ")],
    ["leaked", "Leaked", any("leaked")],
    ["unjudged", "Without a verdict", any("unjudged")],
    ["unmatched", "Not found in the benchmark", any("unmatched")],
    ...flips,
  ];
}

// What a search can be held to, as [value, title, a row's texts].
const SEARCH_FIELDS = [
  ["prompt", "Prompt", (row) => [row.prompt]],
  ["reply", "Reply", (row) => row.samples.map((sample) => sample.reply)],
  ["reasoning", "Reasoning", (row) => row.samples.map((sample) => sample.reasoning)],
  ["answer", "Extracted answer", (row) => row.samples.map((sample) => sample.answer)],
  ["gold", "Gold", (row) => [row.goldText, row.gold]],
  ["rule", "Rule", (row) => [row.rule]],
  ["id", "Id", (row) => [row.id]],
];

async function findRows(index, { model, task, show, search, field, gold, answer, same }) {
  const passes = showChoices(index, model).find(([value]) => value === show)[2];
  const tasks = task.split(",");
  const needle = search.trim().toLowerCase();
  // The names of rules are ordinary words, which would match nearly every row.
  const searched = SEARCH_FIELDS.filter(([name]) => (field ? name === field : name !== "rule"));
  const holdsNeedle = (text) => text?.toLowerCase().includes(needle);
  const matches = (row) =>
    (gold === undefined || row.gold === gold) &&
    (answer === undefined || row.answer === answer) &&
    (same === undefined || String(row.sameReplyAs) === same) &&
    (!needle || searched.some(([, , texts]) => texts(row).some(holdsNeedle)));
  const found = [];
  for (const [number, allFlags] of index.models[model].flags.entries()) {
    if (!allFlags.length || (task && !tasks.includes(index.tasks[number].id))) continue;
    const rowAt = needle || (gold ?? same) !== undefined ? await openTask(index, model, number) : null;
    allFlags.forEach((flags, position) => {
      if (passes(flags) && (!rowAt || matches(rowAt(position)))) found.push([number, position]);
    });
  }
  return found;
}

async function readRows(index, model, names) {
  const readers = new Map();
  for (const [task] of names) {
    if (!readers.has(task)) readers.set(task, await openTask(index, model, task));
  }
  return names.map(([task, position]) => readers.get(task)(position));
}

// The other models' rows that were paired with this one, as [model name, row].
async function sameRowElsewhere(index, model, row) {
  const found = [];
  for (const [other, { name, flags }] of index.models.entries()) {
    if (other === model || !flags[row.task].length) continue;
    const position = (await openPack(`replies-${other}-${row.task}`)).partners.indexOf(row.partners);
    if (position >= 0) found.push([name, (await openTask(index, other, row.task))(position)]);
  }
  return found;
}

function rowsAsCsv(index, rows) {
  const field = (value) => {
    if (typeof value !== "string") return value ?? "";
    // An apostrophe keeps a spreadsheet from running the text as a formula.
    const guard = /^\s*[=+\-@＝＋－＠]/.test(value) ? "'" : "";
    return `"${guard}${value.replaceAll('"', '""')}"`;
  };
  const lines = rows.flatMap((row) => row.samples.map((sample, number) => [
    index.tasks[row.task].id, row.id, row.prompt, sample.reply, sample.answer, row.goldText, sample.score,
    number ? null : row.paperAnswer, row.paperScore, row.rule, sample.reasoning, number + 1,
  ]));
  const header = [
    "task", "id", "prompt", "reply", "answer", "gold", "score", "paper answer", "paper score", "rule", "reasoning",
    "sample",
  ];
  return "\ufeff" + [header, ...lines].map((line) => line.map(field).join(",") + "\r\n").join("");
}
