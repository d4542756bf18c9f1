// A stream's counts by hour or by day, in the browser's time zone, and the events behind them.
import { element, request, streamPath, urlOf } from "./common.js";
import { eventItem } from "./events.js";

const DAYS_SHOWN = 30;
const dialog = document.getElementById("history");
const form = dialog.querySelector("form");
const fields = form.elements;
const $ = (selector) => dialog.querySelector(selector);
const tz = Intl.DateTimeFormat().resolvedOptions().timeZone;
const LABELS = { hour: { hour: "numeric" }, day: { month: "short", day: "numeric" } };
const TITLES = { hour: { dateStyle: "medium", timeStyle: "short" }, day: { dateStyle: "full" } };
let id = null;
let loading = new AbortController();

const daysAfter = (day, days) => new Date(Date.parse(day) + days * 86400e3).toISOString().slice(0, 10);
const today = () => new Date(Date.now() - new Date().getTimezoneOffset() * 60e3).toISOString().slice(0, 10);
const daysShown = () => (fields.by.value === "day" ? DAYS_SHOWN : 1);
const span = () => ({ since: daysAfter(fields.day.value, 1 - daysShown()), until: daysAfter(fields.day.value, 1), tz });
const urlFor = (route, query) => urlOf(streamPath(id, `/${route}?${new URLSearchParams(query)}`));
const placeOf = ({ zone, line }) => JSON.stringify(zone === undefined ? { line } : { zone });

// Each load ends the one before, so that a slow answer never replaces a newer one.
async function load(url, show) {
  loading.abort();
  const { signal } = (loading = new AbortController());
  try {
    const reply = await request(url, { signal, seconds: 20 });
    const content = await reply.json();
    $(".problem").textContent = "";
    if (!signal.aborted) show(content, reply.headers);
  } catch ({ message }) {
    if (!signal.aborted) $(".problem").textContent = message;
  }
}

function showEvents(url, earlier = []) {
  load(url, (events, headers) => {
    const next = headers.get("Link")?.match(/<(.*)>/)[1];
    const items = [...earlier, ...events.map(eventItem)];
    $(".events").replaceChildren(...(items.length ? items : [element("li", "There are none.")]));
    Object.assign($(".older"), { hidden: !next, onclick: () => showEvents(new URL(next, url), items) });
  });
}

function listEvents(title, period, bar = null) {
  for (const each of $(".chart").children) each.ariaPressed = each === bar;
  $("h3").textContent = title;
  showEvents(urlFor("events", { ...JSON.parse(fields.place.value), ...period }));
}

const listAll = () => listEvents(`Events up to ${new Date(`${fields.day.value}T12:00`).toLocaleDateString([], TITLES.day)}`, { until: span().until, tz });

function barFor(rows, until, highest) {
  const [start, by] = [new Date(rows[0].start), fields.by.value];
  const title = start.toLocaleString([], TITLES[by]);
  const said = `${title}: ${rows.map(({ count, direction, type }) => `${count} ${direction ?? type}`).join(", ")}`;
  const bar = Object.assign(element("button"), { type: "button", title: said, ariaLabel: said });
  const columns = element("span", "", "columns");
  for (const { count } of rows) {
    columns.append(element("i"));
    columns.lastChild.dataset.count = count || "";
    columns.lastChild.style.height = `${(100 * count) / highest}%`;
  }
  bar.append(columns, element("span", start.toLocaleString([], LABELS[by]), "label"));
  bar.onclick = () => (bar.ariaPressed === "true" ? listAll() : listEvents(`Events of ${title}`, { since: rows[0].start, until, tz }, bar));
  return bar;
}

function showCounts(all) {
  const [places, chosen] = [new Map(all.map((row) => [placeOf(row), row.zone ?? row.line])), fields.place.value];
  fields.place.replaceChildren(...[...places].map(([value, name]) => new Option(name, value, false, value === chosen)));
  const rows = all.filter((row) => placeOf(row) === fields.place.value && ["entered", "crossed"].includes(row.type));
  const starts = [...new Set(rows.map(({ start }) => start))];
  const highest = Math.max(1, ...rows.map(({ count }) => count));
  const totals = new Map();
  for (const { direction, type, count } of rows) totals.set(direction ?? type, (totals.get(direction ?? type) ?? 0) + count);
  $(".legend").replaceChildren(...[...totals].map(([kind, count]) => element("span", `${count} ${kind}`)));
  $(".chart").replaceChildren(...starts.map((at, index) => barFor(rows.filter(({ start }) => start === at), starts[index + 1] ?? span().until, highest)));
  const last = [...dialog.querySelectorAll(".columns i")].findLast(({ dataset }) => dataset.count);
  last?.scrollIntoView({ block: "nearest", inline: "center" }); // a phone shows only a part
  if (places.size) return listAll();
  $("h3").textContent = "Nothing is counted yet. Draw a zone or a line first.";
  $(".events").replaceChildren();
  $(".older").hidden = true;
}

function refresh() {
  if (!fields.day.value) return;
  const query = { by: fields.by.value, ...span() };
  $(".csv").href = urlFor("counts", { ...query, format: "csv" });
  fields.later.disabled = fields.day.value >= today();
  load(urlFor("counts", query), showCounts);
}

function move(steps) {
  fields.day.value = [daysAfter(fields.day.value || today(), steps * daysShown()), today()].sort()[0];
  refresh();
}

form.onchange = refresh;
form.onsubmit = (event) => event.preventDefault();
fields.earlier.onclick = () => move(-1);
fields.later.onclick = () => move(1);
$(".close").onclick = () => dialog.close();

export function openHistory(stream) {
  id = stream;
  $("h2").textContent = `History of ${id}`;
  for (const part of [".chart", ".legend", ".events", "h3"]) $(part).replaceChildren();
  fields.day.value = today();
  dialog.showModal();
  refresh();
}
