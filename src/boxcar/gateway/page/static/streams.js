// The streams' cards. Pictures and boxes arrive as server-sent events, and the status is polled.
import { openCamera } from "./camera.js";
import { drawBoxes, element, getJson, streamPath, urlOf } from "./common.js";
import { editedPicture, showPictureState } from "./editor-picture.js";
import { openEditor } from "./editor.js";
import { eventItem } from "./events.js";
import { followHistory, openHistory } from "./history.js";
import { countsOf, drawPlaces, placesOf } from "./places.js";
import { oncePerPress } from "./presses.js";
import { showRemoved } from "./removed.js";
import { pauseStream, replayStream } from "./settings.js";

const STALE_SECONDS = 5;
const EVENTS_SHOWN = 12;
const list = document.getElementById("streams");
const note = document.getElementById("streams-note");
const cards = new Map();
let events = null;
let lastMessageAt = 0;

const part = (card, name) => card.querySelector(`.${name}`);
const now = () => performance.now() / 1000;

function write(card, name, text) {
  if (part(card, name).textContent !== text) part(card, name).textContent = text; // rewriting it would clear a text selection
}

function showFrame({ stream, preview, detections, width, height }) {
  lastMessageAt = now();
  const card = cards.get(stream);
  if (!card) return;
  for (const picture of [part(card, "picture"), editedPicture(stream)].filter(Boolean)) {
    picture.querySelector("img").src = preview;
    drawBoxes(picture, detections, width, height);
  }
  const counts = new Map();
  for (const { label } of detections) counts.set(label, (counts.get(label) ?? 0) + 1);
  write(card, "seen", [...counts].map(([label, count]) => `${count} ${label}`).join(", ") || "Nothing found");
}

async function showRecent(card, { id, status, zones, lines }) {
  const [items, mark] = [part(card, "recent"), JSON.stringify([status.last_event, Object.keys(zones), Object.keys(lines)])];
  if (card.recentMark === mark) return;
  const recent = await getJson(streamPath(id, `/events?limit=${EVENTS_SHOWN}`)).catch(() => null);
  if (!recent) return;
  const known = new Map([...items.children].map((item) => [item.eventId, item]));
  const itemFor = (event) => {
    const [old, fresh] = [known.get(event.id), eventItem(event)];
    return old?.textContent === fresh.textContent ? old : fresh; // reused, so that its picture does not flicker
  };
  items.replaceChildren(...recent.map(itemFor));
  card.recentMark = mark;
}

// An action's error stays until the next action, or until the server answers again.
async function act(card, action) {
  write(card, "refusal", "");
  try {
    await action();
  } catch ({ message, isTemporary, status }) {
    write(card, "refusal", message);
    card.awaitsServer = isTemporary && !status;
  }
}

function newCard(id) {
  const card = document.getElementById("stream").content.firstElementChild.cloneNode(true);
  card.querySelector("img").alt = `The latest frame of ${id}`;
  write(card, "name", id);
  const actions = {
    history: () => openHistory(id),
    edit: () => openEditor(id, part(card, "picture"), card.dataset.state),
    settings: () => openCamera(id),
    pause: async () => showStream(await pauseStream(id, !card.stream.paused)),
    replay: () => confirm(`Play ${id} again? What it shows will be counted again.`) && replayStream(id),
  };
  for (const [name, action] of Object.entries(actions)) part(card, name).onclick = oncePerPress(() => act(card, action));
  cards.set(id, card);
  list.append(card);
  return card;
}

function ago(seconds) {
  const [unit, size] = [["day", 86400], ["hour", 3600], ["minute", 60]].find(([, size]) => seconds >= 2 * size) ?? ["second", 1];
  return new Intl.RelativeTimeFormat("en").format(-Math.round(seconds / size), unit);
}

function showState(card, state) {
  const idle = card.seenAt === null ? null : now() - card.seenAt;
  const stale = idle > Math.max(STALE_SECONDS, 3 / (card.stream.max_fps ?? Infinity));
  card.dataset.state = state === "running" && stale ? "stalled" : state;
  write(card, "state", card.dataset.state);
  showPictureState(card.stream.id, card.dataset.state);
  write(card, "last-seen", card.dataset.state === "running" || idle === null ? "" : `Last seen ${ago(idle)}.`);
}

function showStream(stream) {
  const card = cards.get(stream.id) ?? newCard(stream.id);
  const { fps, lag_seconds, idle_seconds, reconnects, state, error } = stream.status;
  const { rate_cap, ...lost } = stream.status.dropped; // what max_fps leaves out is not lost
  const dropped = Object.values(lost).reduce((sum, count) => sum + count);
  const lag = lag_seconds === null || !fps ? [] : [`lag ${(lag_seconds * 1000).toFixed(0)} ms`];
  const rate = `${fps.toFixed(1)} fps${stream.max_fps ? ` of at most ${stream.max_fps}` : ""}`;
  Object.assign(card, { stream, seenAt: idle_seconds === null ? null : now() - idle_seconds });
  showState(card, state);
  write(card, "health", [rate, ...lag, `${dropped} dropped`, `${reconnects} reconnects`].join(" · "));
  write(card, "problem", error ?? "");
  write(card, "pause", stream.paused ? "Resume" : "Pause");
  part(card, "replay").hidden = state !== "finished";
  if (card.awaitsServer) write(card, "refusal", "");
  part(card, "counts").replaceChildren(...countsOf(stream.status));
  drawPlaces(part(card, "picture"), placesOf(stream));
  showRecent(card, stream);
}

// A hidden tab holds no connection, so the server makes no previews for it.
function watch(wanted) {
  const flowing = [...cards.values()].some(({ stream }) => stream.status.fps > 0.5);
  const silent = flowing && now() - lastMessageAt > 2 * STALE_SECONDS;
  if (!wanted || silent || events?.readyState === EventSource.CLOSED) {
    events?.close();
    events = null;
  }
  if (wanted && !events) {
    lastMessageAt = now();
    events = new EventSource(urlOf("events?preview=true"));
    events.onmessage = ({ data }) => showFrame(JSON.parse(data));
  }
}

function showAll(streams) {
  streams.forEach(showStream);
  for (const [id, card] of cards) {
    if (streams.some((stream) => stream.id === id)) continue;
    cards.delete(id);
    card.remove();
    showPictureState(id, "removed");
  }
  showRemoved(streams);
  followHistory(streams);
  note.replaceChildren(...(streams.length ? [] : [`None yet. ${"editable" in document.body.dataset ? "Add a camera, or start" : "Start"} the server with `, element("code", "--streams streams.yaml"), "."]));
}

function showNoAnswer() {
  for (const card of cards.values()) {
    showState(card, "unknown");
    write(card, "health", "");
    write(card, "problem", "");
  }
}

async function poll() {
  const streams = document.hidden ? null : await getJson("streams").catch(showNoAnswer);
  if (streams) showAll(streams);
  watch(streams?.length > 0);
  setTimeout(poll, 1000);
}

document.getElementById("add-camera").onclick = oncePerPress(() => openCamera(null));
poll();
