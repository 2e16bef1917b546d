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
    const reply = replies.reply[position];
    const goldText = questions.gold[question];
    // `true` stands for the text that the value was read from.
    const read = (field, source) => (replies[field][position] === true ? source : replies[field][position]);
    return {
      task,
      id: questions.id[question],
      prompt: questions.prompt[question],
      reply,
      goldText,
      gold: read("gold", goldText.trim()),
      answer: read("answer", reply.trim()),
      paperAnswer: read("paperAnswer", reply),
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
    ["cut", "Prompt or reply cut", any("promptCut", "replyCut")],
    ["differ", "Strict and paper differ", any("differ")],
    ["leaked", "Leaked", any("leaked")],
    ["unjudged", "Without a verdict", any("unjudged")],
    ...flips,
  ];
}

async function findRows(index, { model, task, show, search, gold, answer }) {
  const passes = showChoices(index, model).find(([value]) => value === show)[2];
  const needle = search.trim().toLowerCase();
  const matches = (row) =>
    (gold === undefined || row.gold === gold) &&
    (answer === undefined || row.answer === answer) &&
    (!needle || [row.id, row.reply, row.goldText, row.prompt].some((text) => text.toLowerCase().includes(needle)));
  const found = [];
  for (const [number, allFlags] of index.models[model].flags.entries()) {
    if (!allFlags.length || (task && index.tasks[number].id !== task)) continue;
    const rowAt = needle || gold !== undefined ? await openTask(index, model, number) : null;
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

// The other models' rows with the same id, as [model name, row].
async function sameRowElsewhere(index, model, row) {
  const found = [];
  for (const [other, { name, flags }] of index.models.entries()) {
    if (other === model || !flags[row.task].length) continue;
    const rowAt = await openTask(index, other, row.task);
    const position = flags[row.task].findIndex((_, at) => rowAt(at).id === row.id);
    if (position >= 0) found.push([name, rowAt(position)]);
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
  const lines = rows.map((row) => [
    index.tasks[row.task].id, row.id, row.prompt, row.reply, row.answer, row.goldText, row.score,
    row.paperAnswer, row.paperScore,
  ]);
  const header = ["task", "id", "prompt", "reply", "answer", "gold", "score", "paper answer", "paper score"];
  return "\ufeff" + [header, ...lines].map((line) => line.map(field).join(",") + "\r\n").join("");
}
