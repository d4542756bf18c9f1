// The live streams: pictures and boxes come together in events, and the rest is polled.
import { drawBoxes, element, getJson, patchStream, urlOf } from "./common.js";
import { editedPicture, openEditor } from "./editor.js";
import { countsOf, drawPlaces, inWords, placesOf } from "./places.js";

const STALE_SECONDS = 5;
const EVENTS_SHOWN = 12;
const list = document.getElementById("streams");
const note = document.getElementById("streams-note");
const cards = new Map();
let events = null;
let heardAt = 0;

const part = (card, name) => card.querySelector(`.${name}`);
const now = () => performance.now() / 1000;

function write(card, name, text) {
  if (part(card, name).textContent !== text) part(card, name).textContent = text; // keeps a selection
}

function showFrame({ stream, preview, detections, width, height }) {
  heardAt = now();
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

function eventItem(event) {
  const item = element("li");
  if (event.snapshot) {
    const link = Object.assign(element("a"), { href: urlOf(`.${event.snapshot}`), target: "_blank" });
    link.append(Object.assign(element("img"), { src: link.href, alt: "Snapshot", loading: "lazy", onerror: () => link.remove() }));
    item.append(link);
  }
  item.append(element("span", `${new Date(event.captured_at).toLocaleTimeString()} ${inWords(event)}`));
  return Object.assign(item, { eventId: event.id });
}

async function showRecent(card, { id, status }) {
  const items = part(card, "recent");
  if ((items.firstElementChild?.eventId ?? null) === status.last_event) return;
  const recent = await getJson(`streams/${encodeURIComponent(id)}/events`).catch(() => null);
  const known = new Map([...items.children].map((item) => [item.eventId, item]));
  if (recent) items.replaceChildren(...recent.slice(0, EVENTS_SHOWN).map((event) => known.get(event.id) ?? eventItem(event)));
}

function newCard(id) {
  const card = document.getElementById("stream").content.firstElementChild.cloneNode(true);
  card.querySelector("img").alt = `The latest frame of ${id}`;
  write(card, "name", id);
  part(card, "actions").hidden = !("editable" in document.body.dataset);
  part(card, "edit").onclick = () => openEditor(card.stream, part(card, "picture"));
  part(card, "pause").onclick = async () => {
    write(card, "refusal", "");
    await patchStream(id, { paused: !card.stream.paused }).then(showStream, ({ message }) => write(card, "refusal", message));
  };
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
  part(card, "counts").replaceChildren(...countsOf(stream.status));
  drawPlaces(part(card, "picture"), placesOf(stream));
  showRecent(card, stream);
}

// A hidden tab holds no connection, so the server makes no previews for it.
function watch(wanted) {
  const flowing = [...cards.values()].some(({ stream }) => stream.status.fps > 0.5);
  const silent = flowing && now() - heardAt > 2 * STALE_SECONDS;
  if (!wanted || silent || events?.readyState === EventSource.CLOSED) {
    events?.close();
    events = null;
  }
  if (wanted && !events) {
    heardAt = now();
    events = new EventSource(urlOf("events?preview=true"));
    events.onmessage = ({ data }) => showFrame(JSON.parse(data));
  }
}

function showAll(streams) {
  streams.forEach(showStream);
  for (const [id, card] of cards) {
    if (!streams.some((stream) => stream.id === id) && cards.delete(id)) card.remove();
  }
  note.replaceChildren(...(streams.length ? [] : ["None yet. Start the server with ", element("code", "--streams streams.yaml"), "."]));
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

poll();
