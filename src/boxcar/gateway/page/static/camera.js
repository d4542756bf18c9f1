// Adding a camera, changing its settings, and removing it.
import { namesIn } from "./common.js";
import { modelOf, servedModels } from "./models.js";
import { oncePerPress } from "./presses.js";
import { showProblem } from "./problems.js";
import { addStream, changeStream, readStream, removeStream } from "./settings.js";

// This repeats the server's rule, because a name such as "a/b" or ".." would change the request's URL.
const NAME = /^[\p{L}\p{N}_][\p{L}\p{N}_.-]*$/u;
const dialog = document.getElementById("camera");
const form = dialog.querySelector("form");
const fields = form.elements;
const problem = dialog.querySelector(".problem");
let stream = null; // null for a new camera
let models = [];
let shown = {};

const typed = () => ({
  ...Object.fromEntries(["source", "model", "confidence", "classes", "max_fps"].map((key) => [key, fields[key].value.trim()])),
  snapshots: fields.snapshots.checked,
});
const numberIn = (text) => (text ? Number(text) : null);

function showDefault() {
  const model = models.find(({ name }) => name === fields.model.value);
  const usual = model?.defaults.confidence;
  fields.classes.placeholder = model?.prompts ? model.labels.join(", ") || "what to find: forklift, hard hat" : "all, or: person, car";
  fields.confidence.placeholder = usual === undefined ? "" : `the model's own: ${usual}`;
}

// Only what the user has changed is sent.
function changes() {
  const now = typed();
  const values = { ...now, confidence: numberIn(now.confidence), max_fps: numberIn(now.max_fps), classes: now.classes ? namesIn(now.classes) : null };
  const changed = (...keys) => Object.fromEntries(keys.filter((key) => now[key] !== shown[key]).map((key) => [key, values[key]]));
  return { ...changed("source", "model", "max_fps", "snapshots"), options: changed("confidence", "classes") };
}

function add() {
  const name = fields.name.value.trim().normalize();
  if (!NAME.test(name)) throw new Error("Name takes only letters, digits, “_”, “-” and “.”, and starts with a letter or a digit. Try one like front-door.");
  const model = models.length > 1 ? { model: fields.model.value } : {};
  return addStream(name, { ...changes(), ...model, snapshots: fields.snapshots.checked });
}

// Runs a change, and closes the form or shows the error. If the form was reopened meanwhile, it does neither.
async function attempt(action) {
  const opened = shown;
  try {
    await action();
    if (shown === opened) dialog.close();
  } catch (error) {
    if (shown !== opened) return;
    stream = error.latest ?? stream;
    showProblem(problem, error.message);
  }
}

form.onsubmit = oncePerPress(() => attempt(() => (stream ? changeStream(stream, changes()) : add())));
form.oninput = () => {
  problem.textContent = "";
  showDefault();
};
fields.cancel.onclick = () => dialog.close();
fields.delete.onclick = oncePerPress(
  () => confirm(`Remove the camera ${stream.id}, with its zones and lines? Its history is kept.`) && attempt(() => removeStream(stream.id)),
);

function listModels() {
  const names = models.map(({ name }) => name);
  const usual = names.includes("detect") ? "detect" : names[0];
  const model = (stream ? modelOf(stream) : usual) ?? "";
  const absent = names.includes(model) ? [] : [new Option(model ? `${model} (not served)` : "None yet", model)];
  fields.model.replaceChildren(...absent, ...names.map((name) => new Option(name, name)));
  fields.model.value = model;
}

export async function openCamera(id) {
  [stream, models] = await Promise.all([id ? readStream(id) : null, servedModels()]);
  dialog.querySelector("h2").textContent = stream ? `Settings of ${id}` : "Add a camera";
  listModels();
  fields.name.value = id ?? "";
  fields.name.parentElement.hidden = Boolean(stream);
  fields.source.value = stream?.source ?? "";
  fields.confidence.value = stream?.options.confidence ?? "";
  fields.classes.value = [stream?.options.classes ?? []].flat().join(", ");
  fields.max_fps.value = stream?.max_fps ?? "";
  fields.snapshots.checked = stream?.snapshots ?? true;
  fields.delete.hidden = !stream;
  shown = typed();
  form.oninput();
  dialog.showModal();
}
