// Drawing and changing one stream's zones and lines on its live picture.
import { element, patchStream } from "./common.js";
import { drawPlaces, placesOf } from "./places.js";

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
let stream = null;
let draft = null;
let saved = null; // the place that the draft is a copy of

const fraction = (value) => Number(Math.max(0, Math.min(1, value)).toFixed(4));
const isSaved = ({ group, name }) => group === saved?.group && name === saved.name;

function pointOf({ clientX, clientY }) {
  const { left, top, width, height } = picture.getBoundingClientRect();
  return [(clientX - left) / width, (clientY - top) / height].map(fraction);
}

function showPoints() {
  const others = placesOf(stream).filter((place) => !isSaved(place));
  drawPlaces(picture, draft ? [...others, { ...draft, ignore: fields.ignore.checked, edited: true }] : others);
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
  $(".problem").textContent = "";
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
  showPoints();
}

function startNew(group, word) {
  let number = 1;
  while (Object.hasOwn(stream[group], `${word} ${number}`)) number += 1;
  edit({ group, name: `${word} ${number}`, points: [] }, true);
}

function showSettings() {
  const buttons = placesOf(stream).map((place) =>
    Object.assign(element("button", place.name, place.group), { type: "button", onclick: () => edit(place) }),
  );
  $("#places").replaceChildren(...buttons);
  $("#snapshots").checked = stream.snapshots;
  $("#track").disabled = placesOf(stream).some(({ ignore }) => !ignore);
  $("#track").checked = Boolean(stream.track) || $("#track").disabled;
}

async function change(patch) {
  try {
    stream = await patchStream(stream.id, patch);
    $(".problem").textContent = "";
    return true;
  } catch (error) {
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
  if (points.length < (group === "zones" ? 3 : 2)) return ($(".problem").textContent = HINTS[group]);
  if (name !== saved?.name && Object.hasOwn(stream[group], name)) return ($(".problem").textContent = "That name is taken.");
  const ignore = fields.ignore.checked;
  const own = group === "zones" ? { polygon: points, ignore, dwell: (!ignore && fields.dwell.value) || null } : { points };
  const classes = fields.classes.value.split(",").map((each) => each.trim()).filter(Boolean);
  const renamed = saved ? { [saved.name]: null } : {};
  if (await change({ [group]: { ...renamed, [name]: { ...own, classes, anchor: fields.anchor.value } } })) edit(null);
};
fields.delete.onclick = async () => (await change({ [saved.group]: { [saved.name]: null } })) && edit(null);
fields.cancel.onclick = () => edit(null);
fields.ignore.onchange = showPoints;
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
$("#close").onclick = () => dialog.close();

export const editedPicture = (id) => (dialog.open && stream.id === id ? picture : null);

// `live` is the picture on the stream's card, which stands in until the next frame.
export function openEditor(settings, live) {
  stream = settings;
  $("h2").textContent = `Zones and lines of ${stream.id}`;
  picture.style.setProperty("--aspect", live.style.getPropertyValue("--aspect") || 16 / 9);
  picture.querySelector("img").src = live.querySelector("img").src || "data:,";
  picture.querySelector(".boxes").replaceChildren();
  showSettings();
  edit(null);
  dialog.showModal();
}
