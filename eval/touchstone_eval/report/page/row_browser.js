// Shows one page of rows at a time. All text goes in as text nodes, never as markup.

const PAGE_ROWS = 15;
const TAGS = {
  unparsed: "unparsed", inferred: "inferred", promptCut: "prompt cut", replyCut: "reply cut", filtered: "filtered",
  programFailed: "program failed",
  leaked: "leaked", unmatched: "not in the benchmark",
};
// Filters that only a link sets: a cell of a confusion matrix, or one particular reply.
const LINK_FILTERS = ["gold", "answer", "same"];
const byId = (id) => document.getElementById(id);
const count = (number) => number.toLocaleString("en");

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

function orNone(text, words) {
  return text?.trim() ? text : element("span", "none", words);
}

function outcome(score) {
  if (score === null) return "not scored";
  return score === 1 ? "right" : score === 0 ? "wrong" : `score ${Math.min(score, 0.99).toFixed(2)}`;
}

// The instruction is the same in every row of a task, so the preview shows a prompt's end.
function ending(prompt, length) {
  if (prompt.length <= length) return prompt;
  const end = Array.from(prompt.slice(-2 * length)).slice(-length).join("");
  return `…${end.replace(/^\w* /, "")}`;
}

function rowSummary(index, row) {
  const task = index.tasks[row.task];
  const tags = [element("span", `tag ${{ 0: "bad", 1: "good" }[row.score] ?? ""}`, outcome(row.score))];
  if (row.samples.length > 1) tags.push(element("span", "tag", `${row.samples.length} samples`));
  for (const [flag, name] of Object.entries({ ...TAGS, differ: `paper: ${outcome(row.paperScore)}` })) {
    if (row.flags & flagBit(index, flag)) tags.push(element("span", "tag", name));
  }
  const texts = {
    Prompt: ending(row.prompt, task.language === "zh" ? 66 : 120),
    Reply: orNone(row.reply, "empty"),
    Answer: orNone(row.answer, "none found"),
    Gold: orNone(row.gold, "empty"),
  };
  const cells = Object.entries(texts).map(([name, text]) => {
    const cell = element("span", "", element("span", "clamped", text));
    cell.dataset.name = name;
    cell.lang = task.language;
    return cell;
  });
  return element("summary", "", element("span", "", task.title, element("span", "id", row.id), ...tags), ...cells);
}

async function rowDetails(index, model, row) {
  const reading = (answer, score) => (answer === null ? outcome(score) : `${answer} (${outcome(score)})`);
  const others = await sameRowElsewhere(index, model, row);
  const several = row.samples.length > 1;
  const programEntries = ([program, result, cause, error]) => [
    ["Program", program || null],
    cause ? [`Failed: ${cause}`, error] : ["Result", result],
  ];
  const sampleEntries = (sample, number) => [
    ...sample.turns.flatMap(([asked, reply], turn) => [[`Turn ${turn + 1}`, asked], [`Reply to turn ${turn + 1}`, reply]]),
    ["Reasoning (not scored)", sample.reasoning || null],
    ["Reply", orNone(sample.reply, "empty")],
    ...(row.programs.length ? programEntries(row.programs[number]) : []),
    ["Strict reads", reading(sample.answer, sample.score)],
  ].map(([name, value]) => [several ? `Sample ${number + 1}: ${name}` : name, value]);
  const remarks = (other) => [outcome(other.score), ...(other.prompt === row.prompt ? [] : ["another prompt"])].join(", ");
  const entries = [
    ["Prompt", orNone(row.prompt, "not in the file")],
    ["Gold", row.goldText],
    ["Over all samples", several ? `${outcome(row.score)}; the commonest answer is ${row.answer ?? "none"}` : null],
    ...row.samples.flatMap(sampleEntries),
    ["Rule that chose", row.rule && `${row.rule} (${row.flags & flagBit(index, "inferred") ? "inferred" : "stated"})`],
    ["Paper reads", row.paperScore === null ? null : reading(row.paperAnswer, row.paperScore)],
    ["Judge's reason", row.reason],
    ["Kind of error", row.errorKind],
    ...others.map(([name, other]) => [`${name} (${remarks(other)})`, orNone(other.reply, "empty")]),
  ];
  const present = entries.filter(([, value]) => value !== null);
  const list = element("dl", "", ...present.flatMap(([name, value]) => [element("dt", "", name), element("dd", "", value)]));
  list.lang = index.tasks[row.task].language;
  return list;
}

function rowElement(index, model, row) {
  const details = element("details", "row", rowSummary(index, row));
  details.addEventListener("toggle", async () => details.append(await rowDetails(index, model, row)), { once: true });
  return details;
}

function startBrowser(index) {
  const form = byId("row-filters");
  const fields = form.elements;
  let found = [];
  let start = 0;
  let linked = {};
  // Counts requests, so that a slow one cannot overwrite a later one.
  let latest = 0;
  const model = () => fields.model.selectedIndex;

  function offer(select, choices, wanted) {
    select.replaceChildren(...choices.map(([value, title]) => new Option(title, value)));
    select.value = choices.some(([value]) => value === wanted) ? wanted : "";
  }

  function offerForModel(task, show) {
    const tasks = index.tasks.filter((_, number) => index.models[model()].flags[number].length);
    const choices = [["", "All tasks"], ...tasks.map(({ id, title }) => [id, title])];
    // An average's link names several tasks.
    const wanted = tasks.filter(({ id }) => task.split(",").includes(id));
    const value = wanted.map(({ id }) => id).join(",");
    if (wanted.length > 1 && wanted.length < tasks.length) choices.splice(1, 0, [value, `${wanted.length} chosen tasks`]);
    offer(fields.task, choices, value);
    offer(fields.show, showChoices(index, model()), show);
  }

  function setFilters(wanted) {
    const known = index.models.some(({ name }) => name === wanted.model);
    fields.model.value = known ? wanted.model : index.models[index.first].name;
    offerForModel(wanted.task ?? "", wanted.show);
    offer(fields.field, [["", "Any field"], ...SEARCH_FIELDS], wanted.field);
    fields.search.value = wanted.search ?? "";
    linked = Object.fromEntries(LINK_FILTERS.filter((name) => name in wanted).map((name) => [name, wanted[name]]));
  }

  // The address holds the filters, so that they survive a reload and can be sent to a colleague.
  function keepInAddress(filters) {
    const kept = Object.entries(filters).filter(([name, value]) => value || name in linked);
    if (["file:", "http:", "https:"].includes(location.protocol)) {
      history.replaceState(null, "", `?${new URLSearchParams(kept)}${location.hash}`);
    }
  }

  async function refresh(newStart, opening = false) {
    const request = ++latest;
    const shownModel = model();
    byId("row-list").ariaBusy = "true";
    const filters = { ...Object.fromEntries(new FormData(form)), ...linked };
    if (!opening) keepInAddress({ ...filters, from: newStart });
    let names = found;
    if (newStart === undefined || opening) {
      for (const id of ["row-previous", "row-next", "row-download"]) byId(id).disabled = true;
      byId("row-status").textContent = "Searching…";
      names = await findRows(index, { ...filters, model: shownModel });
    }
    const from = newStart > 0 && newStart < names.length ? newStart : 0;
    const rows = await readRows(index, shownModel, names.slice(from, from + PAGE_ROWS));
    if (request !== latest) return;
    [found, start] = [names, from];
    byId("row-list").replaceChildren(...rows.map((row) => rowElement(index, shownModel, row)));
    byId("row-status").textContent = rows.length
      ? `${count(start + 1)}–${count(start + rows.length)} of ${count(found.length)} rows. Choose one to read it whole.`
      : "No row matches.";
    byId("row-previous").disabled = start === 0;
    byId("row-next").disabled = start + PAGE_ROWS >= found.length;
    byId("row-download").disabled = !found.length;
    const { gold, answer, same } = linked;
    byId("row-cell").hidden = (gold ?? same) === undefined;
    byId("row-cell").textContent =
      same === undefined ? `Gold ${gold}${answer === undefined ? "" : `, answer ${answer}`} ×` : "One reply ×";
    byId("row-list").ariaBusy = "false";
  }

  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("input", ({ target }) => {
    if (target === fields.model) offerForModel(fields.task.value, fields.show.value);
    // A reply is named by its place among one model's rows.
    if (target === fields.task || !fields.task.value || (target === fields.model && "same" in linked)) linked = {};
    refresh();
  });
  byId("row-previous").addEventListener("click", () => refresh(start - PAGE_ROWS));
  byId("row-next").addEventListener("click", () => refresh(start + PAGE_ROWS));
  byId("row-cell").addEventListener("click", () => {
    linked = {};
    refresh();
  });
  byId("row-download").addEventListener("click", async () => {
    const text = rowsAsCsv(index, await readRows(index, model(), found));
    const href = URL.createObjectURL(new Blob([text], { type: "text/csv" }));
    Object.assign(document.createElement("a"), { href, download: "rows.csv" }).click();
  });
  document.addEventListener("click", ({ target }) => {
    const wanted = target.closest("a[data-model]")?.dataset;
    if (!wanted) return;
    setFilters(wanted);
    refresh();
  });

  offer(fields.model, index.models.map(({ name }) => [name, name]));
  const kept = Object.fromEntries(new URLSearchParams(location.search));
  setFilters(kept);
  return refresh(parseInt(kept.from, 10), true);
}

function reportFailure(error) {
  byId("row-status").textContent = `The rows cannot be shown (${error}). The file may be incomplete, or the browser too old.`;
}

window.addEventListener("unhandledrejection", ({ reason }) => reportFailure(reason));
Promise.resolve("index").then(openPack).then(startBrowser);
