// Adding a camera, changing its threshold and classes, and removing it.
import { getJson, namesIn } from "./common.js";
import { addStream, changeStream, readStream, removeStream } from "./settings.js";

const dialog = document.getElementById("camera");
const form = dialog.querySelector("form");
const fields = form.elements;
const problem = dialog.querySelector(".problem");
let stream = null; // null for a new camera
let models = [];
let shown = {};

const typed = () => Object.fromEntries(["source", "model", "confidence", "classes"].map((key) => [key, fields[key].value.trim()]));

function showDefault() {
  const usual = models.find(({ name }) => name === fields.model.value)?.defaults.confidence;
  fields.confidence.placeholder = usual === undefined ? "" : `the model's own: ${usual}`;
}

// Only what the user has changed is sent.
function changes() {
  const now = typed();
  const values = { ...now, confidence: now.confidence ? Number(now.confidence) : null, classes: now.classes ? namesIn(now.classes) : null };
  const changed = (...keys) => Object.fromEntries(keys.filter((key) => now[key] !== shown[key]).map((key) => [key, values[key]]));
  return { ...changed("source", "model"), options: changed("confidence", "classes") };
}

async function attempt(action) {
  try {
    await action();
    dialog.close();
  } catch (error) {
    stream = error.latest ?? stream;
    problem.textContent = error.message;
  }
}

form.onsubmit = (event) => {
  event.preventDefault();
  const model = models.length > 1 ? { model: fields.model.value } : {};
  attempt(() => (stream ? changeStream(stream, changes()) : addStream(fields.name.value.trim(), { ...changes(), ...model })));
};
form.oninput = () => {
  problem.textContent = "";
  showDefault();
};
fields.cancel.onclick = () => dialog.close();
fields.delete.onclick = () => confirm(`Remove the camera ${stream.id}, with its zones and lines? Its history is kept.`) && attempt(() => removeStream(stream.id));

export async function openCamera(id) {
  [stream, models] = await Promise.all([id ? readStream(id) : null, getJson("models").catch(() => [])]);
  const names = models.map(({ name }) => name);
  const model = stream?.model ?? (names.includes("detect") ? "detect" : names[0]);
  dialog.querySelector("h2").textContent = stream ? `Settings of ${id}` : "Add a camera";
  fields.model.replaceChildren(...[...new Set([...names, model])].filter(Boolean).map((name) => new Option(name, name, false, name === model)));
  fields.model.parentElement.hidden = fields.model.length < 2;
  fields.name.value = id ?? "";
  fields.name.parentElement.hidden = Boolean(stream);
  fields.source.value = stream?.source ?? "";
  fields.confidence.value = stream?.options.confidence ?? "";
  fields.classes.value = [stream?.options.classes ?? []].flat().join(", ");
  fields.delete.hidden = !stream;
  shown = typed();
  form.oninput();
  dialog.showModal();
}
