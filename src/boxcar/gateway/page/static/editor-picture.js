// The picture that the editor draws on, and whether it is live.
import { request, streamPath, urlOf } from "./common.js";

const dialog = document.getElementById("editor");
const picture = dialog.querySelector(".picture");
const image = picture.querySelector("img");
const noPicture = dialog.querySelector(".no-picture");
const notLive = dialog.querySelector(".not-live");
const REASONS = {
  paused: "The camera is paused.",
  finished: "The recording has finished.",
  connecting: "The camera is connecting.",
  reconnecting: "The camera is lost, and is being reconnected.",
  stalled: "The camera sends no frames.",
  unknown: "The server does not answer.",
  removed: "The camera has been removed.",
};
let id = null;

image.onload = () => {
  picture.style.setProperty("--aspect", image.naturalWidth / image.naturalHeight);
  image.hidden = false;
  noPicture.textContent = "";
};

async function fetchPicture(stream) {
  noPicture.textContent = "Fetching a picture…";
  const isWanted = () => id === stream && image.hidden;
  try {
    const { body } = await request(urlOf(streamPath(stream, "/picture")), { seconds: 40 });
    if (isWanted()) image.src = URL.createObjectURL(body);
  } catch ({ message }) {
    if (isWanted()) noPicture.textContent = `There is no picture to draw on. ${message}`;
  }
}

// `live` is the picture on the stream's card, which is shown until the next frame comes.
export function startPicture(stream, live) {
  id = stream;
  picture.style.setProperty("--aspect", live.style.getPropertyValue("--aspect") || 16 / 9);
  picture.querySelector(".boxes").replaceChildren();
  URL.revokeObjectURL(image.src);
  image.hidden = true;
  noPicture.textContent = "";
  if (live.hidden) fetchPicture(id);
  else image.src = live.querySelector("img").src;
}

export const editedPicture = (stream) => (dialog.open && id === stream ? picture : null);

// `state` is the one on the stream's card.
export function showPictureState(stream, state) {
  if (id !== stream) return;
  const text = state === "running" ? "" : `Not live. ${REASONS[state] ?? "The camera has a fault, which its card names."}`;
  if (notLive.textContent !== text) notLive.textContent = text;
  dialog.dataset.state = state;
}
