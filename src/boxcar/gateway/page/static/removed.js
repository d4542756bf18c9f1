// The cameras that were removed, each with a button for its history.
import { element, getJson, streamPath } from "./common.js";
import { openHistory } from "./history.js";

const section = document.getElementById("removed");
let listedFor = null; // the running streams when the list was read

// Opens a removed camera's history on the day of its last event, as today may have none.
async function openAtLastEvent(id) {
  const [last] = await getJson(streamPath(id, "/events?limit=1")).catch(() => []);
  openHistory(id, new Date(last?.captured_at ?? Date.now()));
}

const buttonFor = ({ id }) => Object.assign(element("button", id), { type: "button", onclick: () => openAtLastEvent(id) });

export async function showRemoved(streams) {
  const running = JSON.stringify(streams.map(({ id }) => id));
  if (listedFor === running) return;
  listedFor = running;
  const known = await getJson("events/streams").catch(() => null);
  if (listedFor !== running) return;
  if (!known) {
    listedFor = null; // the next poll asks again
    return;
  }
  const buttons = known.filter(({ removed }) => removed).map(buttonFor);
  section.querySelector(".actions").replaceChildren(...buttons);
  section.hidden = !buttons.length;
}
