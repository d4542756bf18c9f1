// Searching the history for an attribute's value, such as a plate. The results take the chart's place.
import { streamPath, urlOf } from "./common.js";
import { hideChart, showChart } from "./counts.js";
import { listEvents } from "./event-list.js";
import { servedModels, textKeysOf } from "./models.js";

const form = document.getElementById("search");
const fields = form.elements;
const [problem, results, csv] = [".problem", ".results", ".csv"].map((selector) => form.querySelector(selector));
let id = null;

export const searchesAllCameras = () => !results.hidden && fields.cameras.value === "all";

// Returns the search. A key that is typed, as in "text:AB123CD", overrides the one in the list.
function typed() {
  const text = fields.wanted.value.trim();
  const [, key, value] = text.match(/^([\p{L}_][\p{L}\p{N}_.-]*)\s*:\s*(.*)$/u) ?? [text, fields.key.value, text];
  return { key, value };
}

function endSearch() {
  fields.wanted.value = problem.textContent = "";
  if (results.hidden) return;
  results.hidden = true;
  showChart();
}

function search() {
  if (!fields.wanted.value.trim()) return endSearch();
  const { key, value } = typed();
  problem.textContent = key && value ? "" : "Give a key and a value, like text:AB123CD.";
  if (problem.textContent) return;
  const all = fields.cameras.value === "all";
  const urlWith = (more) => urlOf(`${all ? "events/search" : streamPath(id, "/events")}?${new URLSearchParams({ where: `${key}:${value}`, ...more })}`);
  results.hidden = false;
  csv.href = urlWith({ format: "csv" });
  hideChart();
  listEvents(`Events of ${all ? "all cameras" : id} whose ${key} is ${value}`, urlWith({}), { namesCameras: all });
}

function listKeys(keys) {
  const chosen = fields.key.value;
  fields.key.replaceChildren(...keys.map((key) => new Option(key, key, false, key === chosen)));
  fields.key.hidden = !keys.length;
  fields.wanted.placeholder = keys.length ? "plate or value" : "key:value, like text:AB123CD";
}

export function startSearch(stream) {
  id = stream;
  fields.wanted.value = problem.textContent = "";
  fields.cameras.value = "this";
  results.hidden = true;
  servedModels().then(textKeysOf).then(listKeys);
}

form.onsubmit = (event) => {
  event.preventDefault();
  search();
};
fields.key.onchange = fields.cameras.onchange = search;
fields.wanted.oninput = () => fields.wanted.value || endSearch();
fields.back.onclick = endSearch;
