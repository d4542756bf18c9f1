// A stream's counts by hour or by day, in the browser's time zone, and the events behind them.
import { clearChart, drawChart, titleOf } from "./chart.js";
import { request, streamPath, urlOf } from "./common.js";
import { clearEvents, listEvents } from "./event-list.js";

const DAYS_SHOWN = 30;
const section = document.getElementById("counts");
const form = section.querySelector("form");
const fields = form.elements;
const problem = section.querySelector(".problem");
const tz = Intl.DateTimeFormat().resolvedOptions().timeZone;
let id = null;
// The chart that the form now asks for. A reply for an earlier one is ignored.
let view = null;

const daysAfter = (day, days) => new Date(Date.parse(day) + days * 86400e3).toISOString().slice(0, 10);
const dayOf = (time) => new Date(time - time.getTimezoneOffset() * 60e3).toISOString().slice(0, 10);
const today = () => dayOf(new Date());
const daysShown = () => (fields.by.value === "day" ? DAYS_SHOWN : 1);
const urlFor = (route, query) => urlOf(streamPath(id, `/${route}?${new URLSearchParams(query)}`));
const placeOf = ({ zone, line }) => JSON.stringify(zone === undefined ? { line } : { zone });

function listPeriod(period) {
  const { by, until } = view.query;
  const title = period ? `Events of ${titleOf(period.since, by)}` : `Events up to ${titleOf(`${daysAfter(until, -1)}T12:00`, "day")}`;
  listEvents(title, urlFor("events", { ...JSON.parse(fields.place.value || "{}"), until, ...period, tz }));
}

// Fills the list of zones and lines. A deleted one stays selected in a period with no counts, but a renamed one does not.
function listPlaces(all) {
  const places = new Map(all.map((row) => [placeOf(row), row.zone ?? row.line]));
  const [chosen] = fields.place.selectedOptions;
  if (chosen && !places.has(chosen.value) && !view.hasBars) places.set(chosen.value, chosen.text);
  fields.place.hidden = !places.size;
  if (String([...places.keys()]) === String([...fields.place.options].map(({ value }) => value))) return; // rebuilding would close an open list
  fields.place.replaceChildren(...[...places].map(([value, name]) => new Option(name, value, false, value === chosen?.value)));
}

function showCounts(all) {
  listPlaces(all);
  const rows = all.filter((row) => placeOf(row) === fields.place.value && ["entered", "crossed"].includes(row.type));
  if (view.place !== fields.place.value) {
    view.place = fields.place.value;
    clearChart();
    listPeriod(null);
  }
  view.hasBars = rows.length > 0;
  if (view.hasBars) drawChart(rows, view.query, listPeriod);
  else clearChart(`Nothing was counted in this period.${view.place ? "" : " Only zones and lines count."}`);
}

async function load(own) {
  Object.assign(own, { isLoading: true, isStale: false });
  try {
    const all = await (await request(urlFor("counts", own.query), { signal: own.loading.signal, seconds: 20 })).json();
    if (own !== view) return;
    problem.textContent = "";
    showCounts(all);
  } catch ({ message, isTemporary }) {
    if (own !== view) return;
    own.isStale ||= Boolean(isTemporary);
    problem.textContent = message;
    if (own.place === null) clearChart();
  } finally {
    own.isLoading = false;
  }
}

function clear(note) {
  view?.loading.abort();
  view = null;
  problem.textContent = "";
  section.querySelector(".csv").removeAttribute("href");
  clearChart(note);
  clearEvents();
}

// Loads the chart. The old one is cleared first, so that it never shows under the new title.
export function showChart() {
  section.hidden = false;
  if (!fields.day.validity.valid) return clear("Pick a day.");
  clear("Loading…");
  const query = { by: fields.by.value, since: daysAfter(fields.day.value, 1 - daysShown()), until: daysAfter(fields.day.value, 1), tz };
  section.querySelector(".csv").href = urlFor("counts", { ...query, format: "csv" });
  fields.later.disabled = fields.day.value >= today();
  view = { query, loading: new AbortController(), place: null, hasBars: false };
  load(view);
}

export function hideChart() {
  section.hidden = true;
  clear();
}

// Called at each poll. Reloads the chart if there are new events, or if the last load failed.
export function followCounts(hasNewEvents) {
  if (!view) return;
  fields.later.disabled = fields.day.value >= today();
  view.isStale ||= hasNewEvents;
  if (view.isStale && !view.isLoading) load(view);
}

export function startCounts(stream, time) {
  id = stream;
  fields.place.replaceChildren();
  fields.day.value = dayOf(time);
  showChart();
}

function move(steps) {
  fields.day.value = [daysAfter(fields.day.validity.valid ? fields.day.value : today(), steps * daysShown()), today()].sort()[0];
  showChart();
}

form.onchange = showChart;
form.onsubmit = (event) => event.preventDefault();
fields.earlier.onclick = () => move(-1);
fields.later.onclick = () => move(1);
