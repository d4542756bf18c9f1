// The history's bars, for one zone or line.
import { element } from "./common.js";

const LABELS = { hour: { hour: "numeric" }, day: { month: "short", day: "numeric" } };
const TITLES = { hour: { dateStyle: "medium", timeStyle: "short" }, day: { dateStyle: "full" } };
const chart = document.querySelector("#history .chart");
const legend = document.querySelector("#history .legend");

export const titleOf = (start, by) => new Date(start).toLocaleString([], TITLES[by]);

// `onPick` gets the bar's period, or null when the bar is deselected.
function newBar(period, onPick) {
  const bar = Object.assign(element("button"), { type: "button", ariaPressed: false });
  bar.onclick = () => {
    const picked = bar.ariaPressed === "true" ? null : bar;
    for (const each of chart.children) each.ariaPressed = each === picked;
    onPick(picked && period);
  };
  return bar;
}

function fill(bar, rows, by, highest) {
  const { start } = rows[0];
  const title = `${titleOf(start, by)}: ${rows.map(({ count, direction, type }) => `${count} ${direction ?? type}`).join(", ")}`;
  const columns = element("span", "", "columns");
  for (const { count } of rows) {
    columns.append(element("i"));
    columns.lastChild.dataset.count = count || "";
    columns.lastChild.style.height = `${(100 * count) / highest}%`;
  }
  Object.assign(bar, { title, ariaLabel: title });
  bar.replaceChildren(columns, element("span", new Date(start).toLocaleString([], LABELS[by]), "label"));
}

export function clearChart(note = "") {
  chart.replaceChildren();
  legend.textContent = note;
}

// Existing bars are updated in place, so that they keep the selection and the focus.
export function drawChart(rows, { by, until }, onPick) {
  const starts = [...new Set(rows.map(({ start }) => start))];
  const highest = Math.max(1, ...rows.map(({ count }) => count));
  const totals = new Map();
  for (const { direction, type, count } of rows) totals.set(direction ?? type, (totals.get(direction ?? type) ?? 0) + count);
  legend.replaceChildren(...[...totals].map(([kind, count]) => element("span", `${count} ${kind}`)));
  const isNew = !chart.children.length;
  if (isNew) chart.append(...starts.map((since, index) => newBar({ since, until: starts[index + 1] ?? until }, onPick)));
  starts.forEach((at, index) => fill(chart.children[index], rows.filter(({ start }) => start === at), by, highest));
  const last = [...chart.querySelectorAll("i")].findLast(({ dataset }) => dataset.count);
  if (isNew) last?.scrollIntoView({ block: "nearest", inline: "center" }); // a phone shows only a part
}
