// Drawing and changing one stream's zones and lines on its live picture.
import { element, namesIn, request, streamPath, urlOf } from "./common.js";
import { drawPlaces, placesOf } from "./places.js";
import { changeStream, readStream } from "./settings.js";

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
let draft = null;
let saved = null; // the place that the draft is a copy of
let untouched = ""; // the draft as it began

const fraction = (value) => Number(Math.max(0, Math.min(1, value)).toFixed(4));
const isSaved = ({ group, name }) => group === saved?.group && name === saved.name;
const typed = () => JSON.stringify([draft?.points, ...new FormData(form)]);
const isUnsaved = () => Boolean(draft) && typed() !== untouched;
const mayDropDraft = () => !isUnsaved() || confirm("Drop what you have drawn? It is not saved.");

function pointOf({ clientX, clientY }) {
  const { left, top, width, height } = picture.getBoundingClientRect();
  return [(clientX - left) / width, (clientY - top) / height].map(fraction);
}

// Every change to the draft comes here, so it also clears the error that the last save had.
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

function edit(place, isNew = false) {
  draft = place && structuredClone(place);
  saved = isNew ? null : place;
  form.hidden = !place;
  $(".hint").textContent = HINTS[place?.group] ?? "Add a zone or a line, or pick one to change.";
  if (place) {
    fields.name.value = place.name;
    fields.classes.value = place.classes?.join(", ") ?? "";
    fields.dwell.value = place.dwell ?? "";
    fields.anchor.value = place.anchor ?? "center";
    fields.ignore.checked = Boolean(place.ignore);
    fields.delete.hidden = isNew;
    for (const part of form.querySelectorAll(".of-zones")) part.hidden = place.group !== "zones";
  }
  untouched = typed();
  showPoints();
}

function startNew(group, word) {
  if (!mayDropDraft()) return;
  let number = 1;
  while (Object.hasOwn(stream[group], `${word} ${number}`)) number += 1;
  edit({ group, name: `${word} ${number}`, points: [] }, true);
}

function showSettings() {
  const buttons = placesOf(stream).map((place) =>
    Object.assign(element("button", place.name, place.group), { type: "button", onclick: () => mayDropDraft() && edit(place) }),
  );
  $("#places").replaceChildren(...buttons);
  $("#snapshots").checked = stream.snapshots;
  $("#track").disabled = placesOf(stream).some(({ ignore }) => !ignore);
  $("#track").checked = Boolean(stream.track) || $("#track").disabled;
}

async function change(patch) {
  try {
    stream = await changeStream(stream, patch);
    $(".problem").textContent = "";
    return true;
  } catch (error) {
    stream = error.latest ?? stream;
    showPoints();
    $(".problem").textContent = error.message;
    return false;
  } finally {
    showSettings();
  }
}

form.onsubmit = async (event) => {
  event.preventDefault();
  const { group, points } = draft;
  const name = fields.name.value.trim();
  const refuse = (reason) => ($(".problem").textContent = reason);
  if (points.length < (group === "zones" ? 3 : 2)) return refuse(`${TOO_FEW[group]} This one has ${points.length}.`);
  if (!name) return refuse("Give it a name.");
  if (name !== saved?.name && Object.hasOwn(stream[group], name)) return refuse("That name is taken.");
  // The server knows a new name by its unchanged points, so the name goes first and alone.
  if (saved && name !== saved.name && Object.hasOwn(stream[group], saved.name)) {
    if (!(await change({ [group]: { [saved.name]: null, [name]: stream[group][saved.name] } }))) return;
  }
  saved &&= { ...saved, name };
  const ignore = fields.ignore.checked;
  const own = group === "zones" ? { polygon: points, ignore, dwell: (!ignore && fields.dwell.value) || null } : { points };
  if (await change({ [group]: { [name]: { ...own, classes: namesIn(fields.classes.value), anchor: fields.anchor.value } } })) edit(null);
  else if (!saved && Object.hasOwn(stream[group], name)) refuse("Not saved: that name has just been taken, such as in another tab.");
};
fields.delete.onclick = async () => {
  if (confirm(`Delete ${saved.name}? Its counts stay in the history.`) && (await change({ [saved.group]: { [saved.name]: null } }))) edit(null);
};
fields.cancel.onclick = () => mayDropDraft() && edit(null);
form.oninput = showPoints;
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
// A browser lets a page refuse `cancel` only once, so the key itself is stopped.
dialog.onkeydown = (event) => event.key === "Escape" && !mayDropDraft() ? event.preventDefault() : undefined;
addEventListener("beforeunload", (event) => dialog.open && isUnsaved() && event.preventDefault());

const image = picture.querySelector("img");
image.onload = () => {
  picture.style.setProperty("--aspect", image.naturalWidth / image.naturalHeight);
  image.hidden = false;
  $(".no-picture").textContent = "";
};

async function fetchPicture(id) {
  $(".no-picture").textContent = "Fetching a picture…";
  const isWanted = () => stream.id === id && image.hidden;
  try {
    const { body } = await request(urlOf(streamPath(id, "/picture")), { seconds: 40 });
    if (isWanted()) image.src = URL.createObjectURL(body);
  } catch ({ message }) {
    if (isWanted()) $(".no-picture").textContent = `There is no picture to draw on. ${message}`;
  }
}

export const editedPicture = (id) => (dialog.open && stream.id === id ? picture : null);

// `live` is the picture on the stream's card, which stands in until the next frame.
export async function openEditor(id, live) {
  stream = await readStream(id);
  $("h2").textContent = `Zones and lines of ${id}`;
  picture.style.setProperty("--aspect", live.style.getPropertyValue("--aspect") || 16 / 9);
  picture.querySelector(".boxes").replaceChildren();
  URL.revokeObjectURL(image.src);
  image.hidden = true;
  $(".no-picture").textContent = "";
  if (live.hidden) fetchPicture(id);
  else image.src = live.querySelector("img").src;
  showSettings();
  edit(null);
  dialog.showModal();
}
