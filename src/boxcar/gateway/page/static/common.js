// Helpers for the whole page. Text from users must only ever be inserted through textContent.
import { placeLabels } from "./labels.js";
import { shapesOf } from "./shapes.js";

// URLs are relative, to work under a proxy's prefix. A login in the address is left out, as fetch refuses it.
export const urlOf = (path) => new URL(path, location.origin + location.pathname);

// Fetches a whole reply, or throws. The error's `isTemporary` is true if a retry may work.
export async function request(url, { signal, seconds, ...options }) {
  const signals = [signal, AbortSignal.timeout(1000 * seconds)].filter(Boolean);
  let reply, body;
  try {
    reply = await fetch(url, { ...options, signal: AbortSignal.any(signals) });
    body = await reply.blob();
  } catch {
    throw Object.assign(new Error("The server does not answer."), { isTemporary: true });
  }
  const json = () => body.text().then(JSON.parse);
  if (reply.ok) return { headers: reply.headers, body, json };
  const { error } = await json().catch(() => ({}));
  throw Object.assign(new Error(error ?? `The server answered ${reply.status}.`), { isTemporary: reply.status >= 500, status: reply.status });
}

export const getJson = async (path) => (await request(urlOf(path), { seconds: 4 })).json();

export const streamPath = (id, more = "") => `streams/${encodeURIComponent(id)}${more}`;

export const namesIn = (text) => text.split(",").map((each) => each.trim()).filter(Boolean);

// A pipeline's texts for an object or an event, as pairs of key and text. An embedding has no score.
export const textsOf = ({ attributes = {} }) =>
  Object.entries(attributes).filter(([, { score }]) => score !== undefined).map(([key, { value }]) => [key, value]);

export function element(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

// The colours of the server's own annotated pictures.
const colourOf = (classId) => `hsl(${((0.13 + classId * 0.618034) % 1) * 360} 100% 68%)`;

const resizes = new ResizeObserver((entries) => entries.forEach(({ target }) => placeLabels(target)));

export function drawBoxes(picture, detections, width, height) {
  const boxes = detections.map(({ label, class_id, score, corners, track_id, attributes, box: [x1, y1, x2, y2] }) => {
    const box = element("div", "", "box");
    box.classList.toggle("rotated", Boolean(corners));
    box.fractions = [x1 / width, y1 / height, x2 / width, y2 / height];
    box.style.setProperty("--colour", colourOf(class_id));
    Object.assign(box.style, {
      left: `${(x1 / width) * 100}%`,
      top: `${(y1 / height) * 100}%`,
      width: `${((x2 - x1) / width) * 100}%`,
      height: `${((y2 - y1) / height) * 100}%`,
    });
    const texts = textsOf({ attributes }).filter(([, text]) => text !== label).map(([, text]) => ` | ${text}`).join("");
    box.append(element("span", `${label}${track_id ? ` #${track_id}` : ""} ${score.toFixed(2)}${texts}`));
    return box;
  });
  const shapes = shapesOf(detections, width, height, colourOf);
  picture.querySelector(".boxes").replaceChildren(...shapes, ...boxes.reverse()); // the best box is drawn last, on top
  picture.style.setProperty("--aspect", width / height);
  picture.hidden = false;
  placeLabels(picture);
  resizes.observe(picture);
}
