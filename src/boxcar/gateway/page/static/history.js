// The history's dialog, which follows new events while it is open.
import { followCounts, hideChart, startCounts } from "./counts.js";
import { followEvents } from "./event-list.js";
import { searchesAllCameras, startSearch } from "./search.js";

const dialog = document.getElementById("history");
let id = null;
let marks = new Map();

// `streams` is what the latest poll gave.
export function followHistory(streams) {
  const before = marks;
  marks = new Map(streams.map(({ id, status }) => [id, JSON.stringify([status.last_event, status.places])]));
  if (!dialog.open) return;
  const watched = searchesAllCameras() ? [...before.keys(), ...marks.keys()] : [id];
  const hasNewEvents = watched.some((stream) => marks.get(stream) !== before.get(stream));
  followCounts(hasNewEvents);
  followEvents(hasNewEvents);
}

// Opens the history on the day of `time`.
export function openHistory(stream, time = new Date()) {
  id = stream;
  dialog.querySelector("h2").textContent = `History of ${id}`;
  startSearch(id);
  startCounts(id, time);
  dialog.showModal();
}

dialog.querySelector(".close").onclick = () => dialog.close();
dialog.onclose = () => dialog.open || hideChart();
