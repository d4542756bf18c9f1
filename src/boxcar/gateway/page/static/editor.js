// Drawing and changing one stream's zones and lines on its live picture.
import { element, namesIn } from "./common.js";
import { showPictureState, startPicture } from "./editor-picture.js";
import { modelOf, servedModels } from "./models.js";
import { drawPlaces, placesOf } from "./places.js";
import { oncePerPress } from "./presses.js";
import { showProblem } from "./problems.js";
import { changeStream, readStream } from "./settings.js";
import { whereAsText, whereIn, wherePatch } from "./where.js";

const dialog = document.getElementById("editor");
const form = dialog.querySelector("form");
const picture = dialog.querySelector(".picture");
const fields = form.elements;
const $ = (selector) => dialog.querySelector(selector);
const STEPS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const HINTS = {
  zones: "Click the picture at each corner, in order around the zone. Drag a corner to move it.",
  lines: "Click the picture at both ends of the line. Drag an end to move it.",
};
const TOO_FEW = { zones: "A zone needs at least three corners.", lines: "A line needs two ends." };
let stream = null;
let isPipeline = false;
let usedNames = new Set(); // includes the names of deleted zones and lines
let lastChange = Promise.resolve();
let draft = null;
let saved = null; // the place that the draft is a copy of
let untouched = ""; // the draft as it began

const fraction = (value) => Number(Math.max(0, Math.min(1, value)).toFixed(4));
const isSaved = ({ group, id }) => group === saved?.group && id === saved.id;
const refuse = (reason) => showProblem($(".problem"), reason);
const typed = () => JSON.stringify([draft?.points, ...new FormData(form)]);
const isUnsaved = () => Boolean(draft) && typed() !== untouched;
const mayDropDraft = () => !isUnsaved() || confirm("Drop what you have drawn? It is not saved.");

function pointOf({ clientX, clientY }) {
  const { left, top, width, height } = picture.getBoundingClientRect();
  return [(clientX - left) / width, (clientY - top) / height].map(fraction);
}

// Redraws the draft after each change, and clears the last save's error.
function showPoints() {
  $(".problem").textContent = "";
  const others = placesOf(stream).filter((place) => !isSaved(place));
  drawPlaces(picture, draft ? [...others, { ...draft, name: fields.name.value, ignore: fields.ignore.checked, edited: true }] : others);
  const points = draft?.points ?? [];
  if ($(".handles").children.length !== points.length) $(".handles").replaceChildren(...points.map(handleFor));
  points.forEach(([x, y], index) => Object.assign($(".handles").children[index].style, { left: `${100 * x}%`, top: `${100 * y}%` }));
  $("#points").textContent = JSON.stringify(points).replaceAll(",", ", ");
}

function handleFor(_, index) {
  const handle = Object.assign(element("button"), { type: "button", ariaLabel: `Point ${index + 1}` });
  const move = (point) => {
    draft.points[index] = point.map(fraction);
    showPoints();
  };
  handle.onpointerdown = ({ pointerId }) => handle.setPointerCapture(pointerId);
  handle.onpointermove = (event) => handle.hasPointerCapture(event.pointerId) && move(pointOf(event));
  handle.onclick = (event) => event.stopPropagation();
  handle.onkeydown = (event) => {
    if (!STEPS[event.key]) return;
    event.preventDefault();
    move(draft.points[index].map((at, axis) => at + STEPS[event.key][axis] * 0.01));
  };
  return handle;
}

function addPoint(point) {
  if (!draft || (draft.group === "lines" && draft.points.length === 2)) return;
  draft.points.push(point);
  showPoints();
}

// Hides the fields that do not apply. An ignored zone has no `dwell` and no `where`.
function showFields() {
  const isZone = draft.group === "zones";
  fields.ignore.parentElement.hidden = !isZone;
  fields.dwell.disabled = fields.dwell.parentElement.hidden = !isZone || fields.ignore.checked;
  fields.where.parentElement.hidden = fields.ignore.checked || !(isPipeline || whereAsText(draft.where));
}

function edit(place, isNew = false) {
  draft = place && structuredClone(place);
  saved = isNew ? null : place;
  form.hidden = !place;
  $(".hint").textContent = HINTS[place?.group] ?? "Add a zone or a line, or pick one to change.";
  if (place) {
    fields.name.value = place.name;
    fields.classes.value = place.classes?.join(", ") ?? "";
    fields.dwell.value = place.dwell ?? "";
    fields.where.value = whereAsText(place.where);
    fields.anchor.value = place.anchor ?? "center";
    fields.ignore.checked = Boolean(place.ignore);
    fields.delete.hidden = isNew;
    showFields();
  }
  untouched = typed();
  showPoints();
}

function startNew(group, word) {
  if (!mayDropDraft()) return;
  let number = 1;
  while (usedNames.has(`${word} ${number}`) || usedNames.has(`${word} ${number} (deleted)`)) number += 1;
  edit({ group, name: `${word} ${number}`, points: [] }, true);
}

function showSettings() {
  for (const { name } of stream.status.places) usedNames.add(name);
  const buttons = placesOf(stream).map((place) =>
    Object.assign(element("button", place.name, place.group), { type: "button", onclick: () => mayDropDraft() && edit(place) }),
  );
  $("#places").replaceChildren(...buttons);
  $("#snapshots").checked = stream.snapshots;
  $("#track").disabled = placesOf(stream).some(({ ignore }) => !ignore);
  $("#track").checked = Boolean(stream.track) || $("#track").disabled;
}

async function send(id, patch) {
  const sent = await changeStream(stream.id === id ? stream : await readStream(id), patch);
  if (stream.id === id) stream = sent;
}

// Saves a patch, and resolves to whether that worked. Saves run one at a time, as each needs the last one's ETag.
function change(patch) {
  const { id } = stream;
  lastChange = lastChange.then(async () => {
    const error = await send(id, patch).catch((fault) => fault);
    if (stream.id !== id) return false;
    stream = error?.latest ?? stream;
    showSettings();
    showPoints();
    if (error) refuse(error.message);
    return !error;
  });
  return lastChange;
}

// The saved place as it is now. Another tab may have renamed or deleted it.
const storedPlace = () => placesOf(stream).find(isSaved);

// A field that was not edited keeps its stored value, because parsing its text would split a value with a comma.
function typedSettings(stored) {
  const { group, points, classes = [], where } = draft;
  const ignore = fields.ignore.checked;
  const wanted = ignore ? {} : fields.where.value === whereAsText(where) ? where : whereIn(fields.where.value);
  return {
    ...(group === "zones" ? { polygon: points, ignore, dwell: (!ignore && Number(fields.dwell.value)) || null } : { points }),
    classes: fields.classes.value === classes.join(", ") ? classes : namesIn(fields.classes.value),
    where: wherePatch(stored?.where, wanted ?? {}),
    anchor: fields.anchor.value,
  };
}

// A rename goes in the same patch, so a refused save keeps the old name. Sending the id keeps the history.
function patchFor(name) {
  const [{ group, points }, stored] = [draft, storedPlace()];
  if (points.length < (group === "zones" ? 3 : 2)) throw new Error(`${TOO_FEW[group]} This one has ${points.length}.`);
  if (!name) throw new Error("Give it a name.");
  if (name !== stored?.name && Object.hasOwn(stream[group], name)) throw new Error("That name is taken.");
  if (!stored || stored.name === name) return { [group]: { [name]: typedSettings(stored) } };
  return { [group]: { [stored.name]: null, [name]: { ...stream[group][stored.name], ...typedSettings(stored), id: stored.id } } };
}

async function save() {
  const [sent, name] = [draft, fields.name.value.trim()];
  try {
    const isStored = await change(patchFor(name));
    if (draft !== sent) return;
    if (isStored) edit(null);
    else if (name !== storedPlace()?.name && Object.hasOwn(stream[sent.group], name)) refuse("Not saved: that name has just been taken, such as in another tab.");
  } catch ({ message }) {
    refuse(message);
  }
}

async function remove() {
  const [sent, stored] = [draft, storedPlace()];
  if (!confirm(`Delete ${(stored ?? saved).name}? Its counts stay in the history.`)) return;
  const isGone = !stored || (await change({ [stored.group]: { [stored.name]: null } }));
  if (isGone && draft === sent) edit(null);
}

form.onsubmit = oncePerPress(save);
fields.delete.onclick = oncePerPress(remove);
fields.cancel.onclick = oncePerPress(() => mayDropDraft() && edit(null));
form.oninput = () => {
  showFields();
  showPoints();
};
fields.undo.onclick = () => {
  draft.points.pop();
  showPoints();
};
fields.add.onclick = () => {
  addPoint([[0.3, 0.3], [0.7, 0.3], [0.7, 0.7], [0.3, 0.7]][draft.points.length] ?? [0.3, 0.5]);
  $(".handles").lastElementChild.focus();
};
picture.onclick = (event) => addPoint(pointOf(event));
$("#new-zone").onclick = () => startNew("zones", "zone");
$("#new-line").onclick = () => startNew("lines", "line");
$("#track").onchange = ({ target }) => change({ track: target.checked });
$("#snapshots").onchange = ({ target }) => change({ snapshots: target.checked });
$("#close").onclick = () => mayDropDraft() && dialog.close();
// A browser lets a page block a dialog's `cancel` only once, so the Escape key is blocked instead.
dialog.onkeydown = (event) => event.key === "Escape" && !mayDropDraft() ? event.preventDefault() : undefined;
addEventListener("beforeunload", (event) => dialog.open && isUnsaved() && event.preventDefault());

// `live` and `state` are the picture and the state on the stream's card.
export async function openEditor(id, live, state) {
  const [read, models] = await Promise.all([readStream(id), servedModels()]);
  stream = read;
  isPipeline = models.some(({ name, then }) => then && (name === modelOf(stream) || models.length === 1));
  usedNames = new Set();
  $("h2").textContent = `Zones and lines of ${id}`;
  startPicture(id, live);
  showPictureState(id, state);
  showSettings();
  edit(null);
  dialog.showModal();
}
