// Shows one page of rows at a time. All text goes in as text nodes, never as markup.

const PAGE_ROWS = 15;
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
  const names = { unparsed: "unparsed", promptCut: "prompt cut", replyCut: "reply cut", leaked: "leaked" };
  for (const [flag, name] of Object.entries({ ...names, differ: `paper: ${outcome(row.paperScore)}` })) {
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
  const entries = [
    ["Prompt", row.prompt],
    ["Reply", orNone(row.reply, "empty")],
    ["Gold", row.goldText],
    ["Strict reads", reading(row.answer, row.score)],
    ["Paper reads", row.paperScore === null ? null : reading(row.paperAnswer, row.paperScore)],
    ["Judge's reason", row.reason],
    ["Kind of error", row.errorKind],
    ...others.map(([name, other]) => [`${name} (${outcome(other.score)})`, orNone(other.reply, "empty")]),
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
  // The cell of a confusion matrix that the reader chose, as { gold, answer }.
  let cell = {};
  // Counts requests, so that a slow one cannot overwrite a later one.
  let latest = 0;
  const model = () => fields.model.selectedIndex;

  function offer(select, choices, wanted) {
    select.replaceChildren(...choices.map(([value, title]) => new Option(title, value)));
    select.value = choices.some(([value]) => value === wanted) ? wanted : "";
  }

  function offerForModel(task, show) {
    const tasks = index.tasks.filter((_, number) => index.models[model()].flags[number].length);
    offer(fields.task, [["", "All tasks"], ...tasks.map(({ id, title }) => [id, title])], task);
    offer(fields.show, showChoices(index, model()), show);
  }

  async function refresh(newStart) {
    const request = ++latest;
    const shownModel = model();
    byId("row-list").ariaBusy = "true";
    let names = found;
    if (newStart === undefined) {
      for (const id of ["row-previous", "row-next", "row-download"]) byId(id).disabled = true;
      byId("row-status").textContent = "Searching…";
      const [task, show, search] = [fields.task.value, fields.show.value, fields.search.value];
      names = await findRows(index, { model: shownModel, task, show, search, ...cell });
    }
    const from = newStart ?? 0;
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
    byId("row-cell").hidden = cell.gold === undefined;
    byId("row-cell").textContent = `Gold ${cell.gold}${cell.answer === undefined ? "" : `, answer ${cell.answer}`} ×`;
    byId("row-list").ariaBusy = "false";
  }

  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("input", ({ target }) => {
    if (target === fields.model) offerForModel(fields.task.value, fields.show.value);
    if (target === fields.task || !fields.task.value) cell = {};
    refresh();
  });
  byId("row-previous").addEventListener("click", () => refresh(start - PAGE_ROWS));
  byId("row-next").addEventListener("click", () => refresh(start + PAGE_ROWS));
  byId("row-cell").addEventListener("click", () => {
    cell = {};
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
    fields.model.value = wanted.model;
    fields.search.value = "";
    offerForModel(wanted.task, wanted.show);
    cell = { gold: wanted.gold, answer: wanted.answer };
    refresh();
  });

  offer(fields.model, index.models.map(({ name }) => [name, name]), index.models[index.first].name);
  offerForModel("", "");
  return refresh();
}

function reportFailure(error) {
  byId("row-status").textContent = `The rows cannot be shown (${error}). The file may be incomplete, or the browser too old.`;
}

window.addEventListener("unhandledrejection", ({ reason }) => reportFailure(reason));
Promise.resolve("index").then(openPack).then(startBrowser);
