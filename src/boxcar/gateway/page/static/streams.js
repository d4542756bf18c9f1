// The live streams: pictures and boxes come together in events, and health is polled.
import { drawBoxes, element, request, urlOf } from "./common.js";

const list = document.getElementById("streams");
const note = document.getElementById("streams-note");
const cards = new Map();
let events = null;

const write = (card, part, text) => (card.querySelector(`.${part}`).textContent = text);

function showEvent({ stream, preview, detections, width, height }) {
  const card = cards.get(stream);
  if (!card) return;
  card.querySelector("img").src = preview;
  drawBoxes(card.querySelector(".picture"), detections, width, height);
  const counts = new Map();
  for (const { label } of detections) counts.set(label, (counts.get(label) ?? 0) + 1);
  write(card, "seen", [...counts].map(([label, count]) => `${count} ${label}`).join(", ") || "Nothing found");
}

function showStatus({ id, status }) {
  if (!cards.has(id)) {
    cards.set(id, document.getElementById("stream").content.firstElementChild.cloneNode(true));
    list.append(cards.get(id));
  }
  const card = cards.get(id);
  const dropped = Object.values(status.dropped).reduce((sum, count) => sum + count);
  const lag = status.lag_seconds === null ? [] : [`lag ${(status.lag_seconds * 1000).toFixed(0)} ms`];
  const health = [`${status.fps.toFixed(1)} fps`, ...lag, `${dropped} dropped`, `${status.reconnects} reconnects`];
  card.dataset.state = status.state;
  card.querySelector("img").alt = `The latest frame of ${id}`;
  write(card, "name", id);
  write(card, "state", status.state);
  write(card, "health", health.join(" · "));
  write(card, "problem", status.error ?? "");
}

// A hidden tab holds no connection, so the server makes no previews for it.
function watch(wanted) {
  if (!wanted || events?.readyState === EventSource.CLOSED) {
    events?.close();
    events = null;
  }
  if (wanted && !events) {
    events = new EventSource(urlOf("events?preview=true"));
    events.onmessage = ({ data }) => showEvent(JSON.parse(data));
  }
}

async function poll() {
  try {
    if (!document.hidden) {
      const streams = await (await request(urlOf("streams"))).json();
      streams.forEach(showStatus);
      for (const [id, card] of cards) {
        if (!streams.some((stream) => stream.id === id) && cards.delete(id)) card.remove();
      }
      note.replaceChildren(...(streams.length ? [] : ["None yet. Start the server with ", element("code", "--streams streams.yaml"), "."]));
    }
  } catch (error) {
    note.textContent = error.message;
    for (const card of cards.values()) write(card, "state", (card.dataset.state = "unknown"));
  }
  watch(cards.size > 0 && !document.hidden);
  setTimeout(poll, 1000);
}

poll();
